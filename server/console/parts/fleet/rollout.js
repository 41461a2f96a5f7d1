// The rollout that is under way: its waves, its bake and its gates.
//
// The waves are counted from the hosts' own statuses, so they are current even with no driver. The
// bake and the gates are what the driver last wrote, and are marked when that is old.

import { now } from "../../api.js";
import { h } from "../../dom.js";
import { count, duration, number, shellWord } from "../../format.js";
import { badge, card, code, meter, muted } from "../basics.js";
import { KINDS, shareBar } from "./states.js";

/** A driver writes its progress about once a second, but only while that changes. */
const OLD_PROGRESS_SECONDS = 10;
const GATE_TONES = { ok: "good", breached: "bad", unknown: "warn" };

/** A badge, if the rollout will not go on by itself. */
export function standing(rollout) {
  if (rollout.paused) return badge("paused", "warn");
  if (rollout.has_driver === false) return badge("no driver", "warn");
  if (rollout.terms?.awaits_approval) return badge("needs approval", "warn");
  return rollout.progress?.waiting_for && badge("waiting", "warn");
}

export function rolloutCard({ path, rollout, revisions }, hosts) {
  const revision = revisions.find((one) => one.number === rollout.revision);
  const isRollback = rollout.terms?.is_rollback || revision?.kind === "rollback";
  const progress = rollout.progress?.wave === rollout.admitted ? rollout.progress : null;
  const isStopped = rollout.paused || rollout.has_driver === false;
  const age = progress && (now() - rollout.progress_ms) / 1000;
  const isOld = progress && (isStopped || age > OLD_PROGRESS_SECONDS);
  const pauseReason = rollout.terms?.pause_reason;
  const byWave = Map.groupBy(hosts, (host) => host.wave);
  const waves = Array.from({ length: Math.min(rollout.waves, hosts.length) }, (_, index) =>
    waveRow(index + 1, byWave.get(index + 1) ?? [], rollout),
  );
  const started = `started ${duration((now() - rollout.started_ms) / 1000)} ago`;
  const title = `${isRollback ? "Rollback" : "Rollout"} r${rollout.revision}`;
  return card(
    h("span", { class: "names" }, title, standing(rollout)),
    started,
    revision && h("p", { class: "line" }, byline(revision)),
    h("div", { class: "waves" }, waves),
    rollout.is_promoting
      ? h("p", { class: "line" }, "Every wave has passed. It is being written into the tree.")
      : h("div", { class: isStopped ? "stale" : null }, judging(rollout, progress)),
    isOld && h("p", { class: "advice" }, staleness(isStopped, Math.max(age, 0))),
    rollout.paused && pauseReason && h("p", { class: "line waiting" }, "Paused: ", pauseReason),
    rollout.terms?.awaits_approval && advice("To approve: ", "approve", path),
    isStopped && advice("To go on: ", "resume", path),
  );
}

export const byline = ({ message, author, summary }) => [
  h("bdi", {}, message),
  h("small", {}, summary, ", by ", h("bdi", {}, author)),
];

const advice = (purpose, verb, path) =>
  h("p", { class: "advice" }, purpose, code(`paddock rollout ${verb} ${shellWord(path)}`));

function staleness(isStopped, seconds) {
  const ago = `${duration(seconds)} ago`;
  if (isStopped) return `The bake and the gates are stale: they were last judged ${ago}.`;
  return `The bake and the gates may be stale: the driver last reported a change ${ago}.`;
}

function waveRow(wave, hosts, { revision, admitted, terms, is_promoting: isPromoting }) {
  const isAdmitted = wave <= admitted;
  const tried = hosts.filter((host) => host.trial === revision);
  const ok = tried.filter((host) => host.state === "ok" || host.state === "stopped").length;
  const failed = tried.filter((host) => KINDS.get(host.kind)?.tone === "bad").length;
  const offline = isAdmitted ? hosts.filter((host) => host.state === "offline").length : 0;
  const pending = hosts.length - ok - failed - offline;
  const shares = [
    ["trial", ok],
    ["failed", failed],
    ["offline", offline],
    ["waiting", pending],
  ];
  const approver = terms?.approved?.[wave];
  const approval = approver ? badge(`approved by ${approver}`, "good") : badge("then approval");
  const figures = [
    isAdmitted ? `${number(ok)} of ${number(hosts.length)} ok` : muted(count(hosts.length, "host")),
    failed > 0 && badge(`${number(failed)} failed`, "bad"),
    offline > 0 && badge(`${number(offline)} offline`),
    terms?.approve_after?.includes(wave) && approval,
  ];
  const isCurrent = wave === admitted && !isPromoting;
  return h(
    "div",
    { class: "wave", "aria-current": isCurrent && "step" },
    h("span", {}, `Wave ${wave}`),
    shareBar(shares),
    h("span", { class: "names" }, figures),
  );
}

function judging(rollout, progress) {
  const judged = new Map(progress?.gates?.map((gate) => [gate.name, gate]));
  const defined = new Map(rollout.terms?.gates?.map((gate) => [gate.name, gate]));
  const names = new Set([...defined.keys(), ...judged.keys()]);
  const gates = [...names].map((name) => ({ ...defined.get(name), ...judged.get(name) }));
  return [
    progress && h("p", { class: "line" }, bake(progress)),
    progress?.waiting_for &&
      h("p", { class: "line waiting" }, "Waiting for ", progress.waiting_for),
    gateList(gates),
  ];
}

function bake({ baked_seconds: baked, bake_seconds: total, failed, budget }) {
  const failures = muted(`${number(failed)} failed, budget ${number(budget)}`);
  if (!total) return failures;
  const time = `Baked ${baked > 0 ? duration(Math.min(baked, total)) : "0s"} of ${duration(total)}`;
  return h("span", { class: "names" }, meter(baked / total, "new"), h("span", {}, time), failures);
}

const isGiven = (value) => value !== undefined && value !== null;

export function gateList(gates) {
  const item = ({ name, query, value, state, detail, min, max }) => {
    const limits = [isGiven(min) && `min ${min}`, isGiven(max) && `max ${max}`].filter(Boolean);
    const title = [
      badge(state ?? "not judged yet", GATE_TONES[state]),
      h("bdi", {}, `Gate ${name}`),
      isGiven(value) && h("strong", {}, String(Number(value.toPrecision(6)))),
      muted(limits.join(", ")),
    ];
    return h(
      "li",
      {},
      h("div", { class: "names" }, title),
      query && h("pre", {}, query),
      detail && h("small", {}, detail),
    );
  };
  return gates.length > 0 && h("ul", { class: "entries gates" }, gates.map(item));
}
