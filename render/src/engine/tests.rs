//! Templates and what they must give, with fixed files and znodes.

use super::*;
use minijinja::context;

fn render(template: &str) -> Result<String, Failure> {
    render_as(Dialect::Pushed, template)
}

fn render_as(dialect: Dialect, template: &str) -> Result<String, Failure> {
    let template = template.to_owned();
    let ask = move |question| match question {
        Question::File(name) if name == "t" => Answer::Text(template.clone()),
        Question::File(name) if name == "part" => Answer::Text("\n{{ values.gone }}".into()),
        Question::Get(path) if path == "/json" => Answer::Text(r#"{"port": 80}"#.into()),
        Question::Children(path) if path == "/list" => Answer::Children(vec![
            ("a".into(), Answer::Text("1".into())),
            ("b".into(), Answer::Failed(Cause::Forbidden.failure("forbidden"))),
            ("c".into(), Answer::Missing),
        ]),
        _ => Answer::Missing,
    };
    let templates = vec!["t".into()];
    let job = Job { host: "web1".into(), templates, wants_text: true, ..Job::default() };
    let mut text = String::new();
    Engine::new(Arc::new(ask), dialect).unwrap().run(&job, |output| text = output.text)?;
    Ok(text)
}

#[test]
fn functions_and_filters_give_what_the_manual_says() {
    let cases = [
        ("get('/gone', none) is none", "True"),
        ("get('/gone', 'x') ~ host", "xweb1"),
        ("(get('/json') | fromjson).port", "80"),
        ("children('/list') | map(attribute='name') | join(',')", "a,b"),
        ("{'a': [1, true, none]} | tojson", r#"{"a": [1, true, null]}"#),
        ("{'a': 1, 't': {'b': 'x'}} | totoml", "a = 1\n\n[t]\nb = \"x\"\n"),
        ("['a', 1] | totoml", r#"["a", 1]"#),
        ("('day = 2020-01-02' | fromtoml).day", "2020-01-02"),
        ("{'a': ['no', 1.5, '7'], 'b': none} | toyaml", "a:\n  - \"no\"\n  - 1.5\n  - \"7\"\nb: ~"),
        ("('a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}' | fromyaml).b | tojson", r#"{"x": 1, "y": 2}"#),
        ("'é' | b64encode", "w6k="),
        ("'w6\nk' | b64decode", "é"),
        ("('a' | md5)[:8] ~ ('a' | sha1)[:8]", "0cc175b986f7e437"),
        ("('a' | sha256)[:8] ~ ('a' | sha512)[:8]", "ca9781121f40fc92"),
        ("'/a/b' | basename ~ '/a/b' | dirname", "b/a"),
        ("values.gone | default(3)", "3"),
        ("'x' if false", ""),
        ("['x' if false, 'y'] | join(',') | indent(width=1, first=true)", " ,y"),
    ];
    for (expression, expected) in cases {
        assert_eq!(render(&format!("{{{{ {expression} }}}}")).as_deref(), Ok(expected));
    }
}

#[test]
fn an_undefined_value_is_an_error_wherever_it_is() {
    let uses = [
        "values.gone",
        "labels.gone ~ 'x'",
        "values.gone | upper",
        "values.gone | tojson",
        "values.gone | sha256",
        "[values.gone]",
        "[1, values.gone] | join(',')",
        "[{'a': 1}] | map(attribute='b') | sum",
        "'a b' | split(values.gone)",
        "values.gone | e",
        "{'a': values.gone} | toyaml",
        "get('/gone', values.gone)",
    ];
    for expression in uses {
        let failure = render(&format!("\n{{{{ {expression} }}}}")).expect_err(expression);
        assert!(failure.message.starts_with("t:2: "), "{expression}: {failure}");
        assert!(failure.message.contains("undefined"), "{expression}: {failure}");
    }
    let included = render("{% include 'part' %}").unwrap_err();
    assert_eq!(included.message, "part:2: `values.gone` is undefined");
}

#[test]
fn a_failure_says_whether_the_template_or_a_znode_is_at_fault() {
    let cases = [
        ("{{ get('/gone') }}", Cause::Znode),
        ("{{ children('/gone') }}", Cause::Znode),
        ("{% for c in children('/list') %}{{ c.data }}{% endfor %}", Cause::Forbidden),
        ("{{ children('/list') | tojson }}", Cause::Forbidden),
        ("{{ children('/list') | map(attribute='data') | join }}", Cause::Forbidden),
        ("{% include '/etc/passwd' %}", Cause::Template),
        ("{{ 'x' * 20000000 }}", Cause::Limit),
        ("{% set n = namespace() %}{% set n.n = n %}{{ n }}", Cause::Template),
    ];
    for (template, cause) in cases {
        assert_eq!(render(template).expect_err(template).cause, cause, "{template}");
    }
}

#[test]
fn a_local_template_gives_what_plain_minijinja_gives() {
    let mut plain = Environment::new();
    plain.set_undefined_behavior(UndefinedBehavior::Strict);
    let variables = context! { host => "web1", labels => context! {} };
    for template in [
        "{{ [host, labels.rack] | join(',') }}",
        "{{ [labels.rack] }} {{ {'a': labels.rack} | pprint }}",
        "{{ [1, labels.rack] | max }} {{ [1, labels.rack] | sum }}",
        "{{ 'a b' | split(labels.separator) | list }}",
        "{% for a in [1] %}{{ loop }}{% endfor %}",
        "{{ values | default('none') }} {{ debug is defined }}",
        "{% for a in range(3000) %}{% for b in range(1000) %}{% endfor %}{% endfor %}",
    ] {
        let expected = plain.render_str(template, variables.clone()).expect(template);
        assert_eq!(render_as(Dialect::Local, template), Ok(expected), "{template}");
    }
}

#[test]
fn a_local_template_never_prints_data_that_could_not_be_read() {
    for expression in ["children('/list')", "children('/list') | map(attribute='data') | join"] {
        let failure = render_as(Dialect::Local, &format!("{{{{ {expression} }}}}"));
        assert_eq!(failure.expect_err(expression).cause, Cause::Forbidden);
    }
}

#[test]
fn yaml_quotes_every_string_that_a_parser_could_take_for_something_else() {
    for text in ["2020-01-01", "0o7", "0b1", "1_000", "+.inf", "12:30", "yEs", "~", "<<", ""] {
        let written = render(&format!("{{{{ {{'{text}': '{text}'}} | toyaml }}}}"));
        assert_eq!(written, Ok(format!(r#""{text}": "{text}""#)));
    }
    let written = render("{{ ['web-1', '/a/b', 'a\u{85}\u{1b}\"'] | toyaml }}").unwrap();
    assert_eq!(written, "- web-1\n- /a/b\n- \"a\\u0085\\u001b\\\"\"");
}

#[test]
fn only_the_first_of_very_many_templates_stay_compiled() {
    let ask = |_| Answer::Text("{{ host }}".into());
    let templates = Vec::from_iter((0..MAX_KEPT_TEMPLATES + 100).map(|number| number.to_string()));
    let mut engine = Engine::new(Arc::new(ask), Dialect::Pushed).unwrap();
    for host in ["web1", "web2"] {
        let templates = templates.clone();
        let job = Job { host: host.into(), templates, wants_text: true, ..Job::default() };
        let mut texts = Vec::new();
        engine.run(&job, |output| texts.push(output.text)).unwrap();
        assert_eq!(texts, vec![host; job.templates.len()]);
        assert_eq!(engine.environment.templates().count(), MAX_KEPT_TEMPLATES);
    }
}
