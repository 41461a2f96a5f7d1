// Builds elements and updates them in place. Strings only ever become text nodes or attribute
// values, so a path that holds markup stays text.

export function h(name, attributes, ...children) {
  return fill(document.createElement(name), attributes, children);
}

export function svg(name, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

const present = (value) => value !== undefined && value !== null && value !== false;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) setAttribute(element, name, value);
  }
  element.append(...children.flat(Infinity).filter(present));
  return element;
}

function setAttribute(element, name, value) {
  // The Content-Security-Policy forbids the style attribute, but not the object behind it.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Makes `shown` equal to `wanted`, keeping what it can so that focus and selection survive. */
export function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) {
    shown.replaceWith(wanted);
  } else if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
  } else if (!shown.isEqualNode(wanted)) {
    for (const name of shown.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (shown.getAttribute(name) !== value) setAttribute(shown, name, value);
    }
    const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
    for (const [index, child] of old.entries()) {
      if (index < fresh.length) patch(child, fresh[index]);
      else child.remove();
    }
    shown.append(...fresh.slice(old.length));
  }
}
