//! Lists what programs and scripts can rely on, one fact a line: flags, routes, REST fields, CRD
//! fields and metrics.
//!
//! A later hub is compatible if its list has every line of the released one.

use std::{collections::BTreeSet, path::Path, process::Command};

use serde_json::{Map, Value};

use crate::{Hub, fixtures::documents};

pub type Facts = BTreeSet<String>;

/// The facts of a binary. `hub` is that binary, running with every feature in use, so that it has
/// every metric.
pub async fn facts(binary: &Path, hub: &Hub) -> Facts {
    let mut facts = Facts::new();
    add_commands(binary, &mut facts);
    add_crds(binary, &mut facts);
    add_openapi(&hub.get("/openapi.json").await, &mut facts);
    add_metrics(hub.get("/metrics").await.as_str().unwrap(), &mut facts);
    facts
}

fn output(binary: &Path, args: &[&str]) -> String {
    String::from_utf8(Command::new(binary).args(args).output().unwrap().stdout).unwrap()
}

fn add_commands(binary: &Path, facts: &mut Facts) {
    let help = output(binary, &["--help"]);
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        facts.insert(format!("command {command}"));
        // Only `run` has flags that its short help leaves out.
        let help = if command == "run" { "--help" } else { "-h" };
        for option in options(&output(binary, &[command, help])) {
            add_option(command, &option, facts);
        }
    }
}

/// Each option and argument of a help text, with its wrapped lines joined.
fn options(help: &str) -> Vec<String> {
    let mut options: Vec<String> = Vec::new();
    for line in help.lines().take_while(|line| !line.starts_with("Example")) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if (2..=6).contains(&indent) {
            options.push(text.to_owned());
        } else if let Some(option) = options.last_mut().filter(|_| indent > 6) {
            *option += &format!("  {text}");
        }
    }
    options
}

fn add_option(command: &str, option: &str, facts: &mut Facts) {
    let (usage, description) = option.split_once("  ").unwrap_or((option, ""));
    let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    let noted = |label: &str| Some(description.split_once(label)?.1.split_once(']')?.0);
    let (short, long) = usage.split_once(", ").unwrap_or(("", usage));
    let flag = format!("flag {command} {long}");
    // An argument that has become optional can still be given.
    if let Some(name) = long
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        facts.insert(format!("flag {command} <{name}>"));
    }
    if !short.is_empty() {
        facts.insert(format!("{flag} short {short}"));
    }
    if let Some(default) = noted("[default: ") {
        facts.insert(format!("{flag} default {default}"));
    }
    for value in noted("[possible values: ")
        .into_iter()
        .flat_map(|values| values.split(", "))
    {
        facts.insert(format!("{flag} takes {value}"));
    }
    facts.insert(flag);
}

fn add_crds(binary: &Path, facts: &mut Facts) {
    for crd in documents(output(binary, &["crds"]).as_bytes()) {
        let spec = &crd["spec"];
        for version in spec["versions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|version| version["served"] == true)
        {
            let name = format!(
                "crd {}/{}",
                text(&crd["metadata"]["name"]),
                text(&version["name"])
            );
            facts.insert(format!("{name} is {} {}", spec["scope"], spec["names"]));
            facts.insert(format!("{name} has {}", version["subresources"]));
            for column in version["additionalPrinterColumns"].as_array().unwrap() {
                facts.insert(format!(
                    "{name} column {} {}",
                    column["name"], column["jsonPath"]
                ));
            }
            add_schema(
                &format!("{name} $"),
                &version["schema"]["openAPIV3Schema"],
                facts,
            );
        }
    }
}

fn add_openapi(document: &Value, facts: &mut Facts) {
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("route {} {path}", method.to_uppercase());
            let parameters = operation["parameters"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            for parameter in &parameters {
                let name = format!(
                    "{route} {} {}",
                    text(&parameter["in"]),
                    text(&parameter["name"])
                );
                add_schema(&name, &parameter["schema"], facts);
            }
            let required = parameters
                .iter()
                .filter(|parameter| parameter["required"] == true);
            facts.insert(format!(
                "{route} requires {}",
                Value::from_iter(required.map(|one| one["name"].clone()))
            ));
            for (status, response) in operation["responses"].as_object().unwrap() {
                facts.insert(format!(
                    "{route} answers {status} {}",
                    without_prose(&response["content"])
                ));
            }
        }
    }
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        add_schema(
            &format!("body {name}"),
            &without(schema, &["default"]),
            facts,
        );
    }
}

/// One fact for each field, with all of its constraints, so that a tighter one shows as a lost
/// fact.
fn add_schema(name: &str, schema: &Value, facts: &mut Facts) {
    let mut constraints = schema.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(properties)) = constraints.remove("properties") {
        for (field, schema) in &properties {
            add_schema(&format!("{name}.{field}"), schema, facts);
        }
    }
    if let Some(items) = constraints.remove("items") {
        add_schema(&format!("{name}[]"), &items, facts);
    }
    if let Some(Value::Array(values)) = constraints.remove("enum") {
        facts.extend(values.iter().map(|value| format!("{name} takes {value}")));
    }
    facts.insert(format!(
        "{name} {}",
        without_prose(&Value::Object(constraints))
    ));
}

fn without_prose(value: &Value) -> Value {
    without(value, &["description", "title", "message"])
}

/// The value without these keywords at any depth. A field that merely has such a name stays.
fn without(value: &Value, keywords: &[&str]) -> Value {
    let fields = |fields: &Map<String, Value>| -> Value {
        fields
            .iter()
            .map(|(name, schema)| (name.clone(), without(schema, keywords)))
            .collect()
    };
    match value {
        Value::Array(items) => items.iter().map(|item| without(item, keywords)).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(key, _)| !keywords.contains(&key.as_str()))
            .map(|(key, member)| match member {
                Value::Object(named) if key == "properties" => (key.clone(), fields(named)),
                _ => (key.clone(), without(member, keywords)),
            })
            .collect(),
        scalar => scalar.clone(),
    }
}

fn add_metrics(exposition: &str, facts: &mut Facts) {
    for line in exposition.lines() {
        if let Some(family) = line.strip_prefix("# TYPE ") {
            facts.insert(format!("metric {family}"));
        } else if let Some((name, labels)) = line.split_once('{').filter(|_| !line.starts_with('#'))
        {
            let labels = labels
                .split("\",")
                .filter_map(|pair| pair.split_once("=\""));
            facts.extend(labels.map(|(label, _)| format!("metric {name} label {label}")));
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
