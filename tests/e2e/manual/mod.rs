//! What the manual shows must keep working, so each command, flag, value and route in it must exist.
//! `cargo test` itself builds the library's examples.

mod pages;

use std::{fmt::Debug, fs};

use clap::{Arg, Command, error::ErrorKind};
use pages::{Manual, Shown};
use serde_json::Value;
use testbed::{
    fixtures::{documents, put_set},
    in_repository,
};

use crate::{bed::Bed, support::*};

/// Flags of other programs, which the manual names without their command.
const FOREIGN_FLAGS: [&str; 5] = [
    "--append-server-path",
    "--clustercache-concurrency",
    "--duration",
    "--hub",
    "--set",
];
/// These look like values of the chart, and are not.
const NOT_CHART_VALUES: [&str; 9] = [
    "clusterhub.dev",
    "deployments.v1.apps",
    "kubeConfig.configMapRef",
    "limit",
    "limits.qps",
    "resourceVersion",
    "site",
    "sriovnetworknodestates.sriovnetwork.openshift.io",
    "unreadyNodes",
];

/// Runs a check on each piece. A check gives None for a piece that is none of its business.
#[track_caller]
fn assert_all<'a, E: Debug>(
    at_least: usize,
    pieces: impl IntoIterator<Item = &'a Shown>,
    check: impl Fn(&Shown) -> Option<Result<(), E>>,
) {
    let checked = Vec::from_iter(
        pieces
            .into_iter()
            .filter_map(|shown| Some((shown, check(shown)?))),
    );
    let wrong = Vec::from_iter(checked.iter().filter(|(_, outcome)| outcome.is_err()));
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(
        checked.len() >= at_least,
        "only {} were found",
        checked.len()
    );
}

fn exists(is_so: bool) -> Option<Result<(), &'static str>> {
    Some(is_so.then_some(()).ok_or("it does not exist"))
}

fn is_placeholder(word: &str) -> bool {
    word.chars().all(|letter| letter.is_ascii_uppercase())
}

/// Puts a name in the place of each `NAME`.
fn with_examples(words: Vec<String>) -> impl Iterator<Item = String> {
    let example = |word: String| {
        if is_placeholder(&word) {
            word.to_lowercase()
        } else {
            word
        }
    };
    words.into_iter().map(example)
}

/// The flags of every command.
fn flags_of(command: &Command) -> Vec<Arg> {
    let own = command.get_arguments().cloned();
    own.chain(command.get_subcommands().flat_map(flags_of))
        .collect()
}

#[test]
fn every_command_is_accepted() {
    let manual = Manual::read();
    let parse = |shown: &Shown| {
        let is_ours = shown.text.starts_with("clusterhub ");
        is_ours.then(|| {
            clusterhub_cli::command()
                .try_get_matches_from(with_examples(shown.words()))
                .map(drop)
        })
    };
    assert_all(35, &manual.commands, |shown| {
        Some(parse(shown)?.map_err(|error| error.to_string()))
    });
    // A sentence may name a command without all that it needs.
    assert_all(15, &manual.spans, |shown| match parse(shown)? {
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            Some(Err(error.to_string()))
        }
        _ => Some(Ok(())),
    });
}

#[test]
fn every_flag_exists_and_takes_the_value_that_is_shown() {
    let flags = flags_of(&clusterhub_cli::command());
    assert_all(60, &Manual::read().spans, |shown| {
        let name = shown.text.split([' ', '=', '[']).next()?;
        if !name.starts_with("--") || FOREIGN_FLAGS.contains(&name) {
            return None;
        }
        let words = shown.words();
        let value = words[0]
            .split_once('=')
            .map(|(_, value)| value)
            .or(words.get(1).map(|word| &**word));
        let value = value.filter(|value| {
            !is_placeholder(value.trim_end_matches(']')) && !value.starts_with("--")
        });
        let takes_the_value = |flag: &Arg| {
            let alone = Arg::new("value")
                .long("value")
                .value_parser(flag.get_value_parser().clone());
            let alone = Command::new("flag").arg(alone.ignore_case(flag.is_ignore_case_set()));
            value.is_none_or(|value| {
                alone
                    .try_get_matches_from(["flag", "--value", value])
                    .is_ok()
            })
        };
        let mut named = flags
            .iter()
            .filter(|flag| flag.get_long() == name.strip_prefix("--"));
        exists(named.any(takes_the_value))
    });
}

#[test]
fn every_variable_stands_for_a_flag() {
    let flags = flags_of(&clusterhub_cli::command());
    let is_read = |name: &str| {
        flags
            .iter()
            .any(|flag| flag.get_env() == Some(name.as_ref()))
    };
    let manual = Manual::read();
    assert_all(3, manual.commands.iter().chain(&manual.spans), |shown| {
        let mut names = shown
            .text
            .split([' ', '='])
            .filter(|word| word.starts_with("CLUSTERHUB_"))
            .peekable();
        names.peek()?;
        exists(names.all(is_read))
    });
}

#[test]
fn every_value_of_the_chart_exists() {
    let values = documents(&fs::read(in_repository("deploy/chart/values.yaml")).unwrap()).remove(0);
    let is_a_value = |setting: &str| {
        let name = setting.split('=').next().unwrap();
        values
            .pointer(&format!("/{}", name.replace('.', "/")))
            .is_some()
    };
    let manual = Manual::read();
    assert_all(5, manual.commands.iter().chain(&manual.spans), |shown| {
        if !shown.text.contains("--set ") {
            return None;
        }
        let words = shown.words();
        let lists = words.windows(2).filter(|pair| pair[0] == "--set");
        // A comma also separates the items of a list, which have no equals sign.
        let mut settings = lists
            .flat_map(|pair| pair[1].split(','))
            .filter(|part| part.contains('='));
        exists(settings.all(is_a_value))
    });
    assert_all(20, &manual.spans, |shown| {
        let name = shown.text.split('=').next()?;
        let (first, _) = name.split_once('.').unwrap_or((name, ""));
        let is_setting = shown.text.contains(['.', '='])
            && name
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || letter == '.');
        let is_file = [".rs", ".yaml", ".json", ".crt", ".lock", ".md"]
            .iter()
            .any(|ending| name.ends_with(ending));
        let is_field = ["spec", "status"].contains(&first);
        let is_lower_case = name.starts_with(|letter: char| letter.is_ascii_lowercase());
        if !is_setting || !is_lower_case || is_file || is_field || NOT_CHART_VALUES.contains(&name)
        {
            return None;
        }
        exists(is_a_value(name))
    });
}

/// Whether a path that the manual shows fits a path of the OpenAPI document. It may start with
/// `...`, and have capitals in place of `{name}`.
fn fits(shown: &str, template: &str) -> bool {
    let (shown, is_whole) = shown
        .strip_prefix("...")
        .map_or((shown, true), |end| (end, false));
    let [shown, template] = [shown, template].map(|path| Vec::from_iter(path.split('/').skip(1)));
    let is_same = |(ours, theirs): (&&str, &&str)| {
        ours == theirs || (is_placeholder(ours) && theirs.starts_with('{'))
    };
    let has_the_length =
        shown.len() == template.len() || (!is_whole && shown.len() < template.len());
    has_the_length && shown.iter().rev().zip(template.iter().rev()).all(is_same)
}

#[tokio::test]
async fn every_route_and_metric_exists() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    put_set(&bed, "base", "", serde_json::json!({})).await;
    let hub = bed.hub(&["--proxy-listen=127.0.0.1:0"]).await;
    hub.reaches("a", "Healthy").await;
    let manual = Manual::read();

    let document = hub.get("/openapi.json").await;
    let routes = document["paths"].as_object().unwrap();
    assert_all(20, &manual.spans, |shown| {
        let (method, path) = shown.text.split_once(' ').unwrap_or(("GET", &shown.text));
        if !path.starts_with("/api/") && !path.starts_with(".../") {
            return None;
        }
        let has = |(template, methods): (&String, &Value)| {
            fits(path, template) && methods.get(method.to_lowercase()).is_some()
        };
        exists(routes.iter().any(has))
    });
    for path in ["/", "/healthz", "/readyz", "/metrics"] {
        assert_eq!(hub.code("GET", path).await, 200, "{path}");
    }

    let is_metric =
        |name: &&str| name.starts_with("clusterhub_") || name.starts_with("rest_client_rate");
    for shown in &manual.spans {
        if let Some(name) = shown.text.split('{').next().filter(is_metric) {
            hub.series(name, "").await;
        }
    }
}

#[tokio::test]
async fn every_custom_resource_is_accepted_with_all_its_fields() {
    let api = pooled_server().await.api();
    api.namespace("edge").await;
    let manual = Manual::read();
    let mut objects = Vec::from_iter(
        manual
            .yaml
            .iter()
            .flat_map(|shown| documents(shown.text.as_bytes())),
    );
    objects.retain(|object| object["apiVersion"] == "clusterhub.dev/v1alpha1");
    assert!(objects.len() >= 3);
    for object in objects {
        let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
        let path = format!("/apis/clusterhub.dev/v1alpha1/namespaces/edge/{plural}");
        api.post(
            &format!("{path}?dryRun=All&fieldValidation=Strict"),
            &object,
        )
        .await;
    }
}

#[test]
fn every_item_of_the_library_exists() {
    let mut source = String::new();
    for entry in walkdir::WalkDir::new(in_repository("cluster-tracker/src")) {
        let entry = entry.unwrap();
        if entry.file_type().is_file() {
            source += &fs::read_to_string(entry.path()).unwrap();
        }
    }
    let declares = |forms: &[&str], name: &str| {
        let is_followed_by =
            |form: &&str, end: char| source.contains(&format!("{form} {name}{end}"));
        forms
            .iter()
            .any(|form| "(<:; ".chars().any(|end| is_followed_by(form, end)))
    };
    assert_all(25, &Manual::read().spans, |shown| {
        let text = shown.text.trim_end_matches("()");
        let (item, member) = text.split_once("::").unwrap_or((text, ""));
        let is_a_type = item.starts_with(char::is_uppercase) && item != "CryptoProvider";
        if shown.page != "docs/library.md" || !is_a_type || item == "Incomplete" {
            return None;
        }
        let has_the_member = member.is_empty() || declares(&["fn", "pub", "const"], member);
        exists(declares(&["pub struct", "pub trait", "pub enum"], item) && has_the_member)
    });
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert_all(100, &Manual::read().links, |shown| {
        if shown.text.contains("://") {
            return None;
        }
        let (file, anchor) = shown.text.split_once('#').unwrap_or((&shown.text, ""));
        let page = in_repository(&shown.page);
        let target = if file.is_empty() {
            page
        } else {
            page.with_file_name(file)
        };
        if anchor.is_empty() {
            return exists(target.exists());
        }
        let anchor_of = |heading: &str| {
            let mut words = heading.trim_start_matches('#').trim().to_lowercase();
            words.retain(|letter| letter.is_alphanumeric() || " -".contains(letter));
            words.replace(' ', "-")
        };
        let text = fs::read_to_string(target).unwrap_or_default();
        exists(
            text.lines()
                .any(|line| line.starts_with('#') && anchor_of(line) == anchor),
        )
    });
}
