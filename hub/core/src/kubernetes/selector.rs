//! Label selectors as kubectl writes them. kube can match and print one, but has no parser.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};

/// Parses `a=b,c!=d,e in (f,g),h notin (i),j,!k`. Empty text selects everything.
pub fn parse(text: &str) -> Result<Selector, String> {
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut in_set = false;
    let separates = |c: char| {
        match c {
            '(' => in_set = true,
            ')' => in_set = false,
            _ => {}
        }
        c == ',' && !in_set
    };
    let parse = |term: &str| {
        expression(term.trim())
            .ok_or_else(|| format!("{term:?} is not like key=value, key in (a,b) or !key"))
    };
    text.split(separates).map(parse).collect()
}

/// Reads a `spec.clusterSelector`. The error names that field.
pub fn of_clusters(spec: &LabelSelector) -> Result<Selector, String> {
    Selector::try_from(spec.clone()).map_err(|error| format!("spec.clusterSelector: {}", error.0))
}

fn expression(term: &str) -> Option<Expression> {
    if let Some((left, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values: BTreeSet<String> = values.split(',').map(value).collect::<Option<_>>()?;
        return match left.trim().rsplit_once(char::is_whitespace)? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, other)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(other)?)
    } else if let Some((name, wanted)) = term.split_once("==").or(term.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

fn key(text: &str) -> Option<String> {
    let parts: Vec<&str> = text.trim().split('/').collect();
    (parts.len() <= 2 && parts.iter().all(|part| !part.is_empty() && is_word(part)))
        .then(|| text.trim().into())
}

fn value(text: &str) -> Option<String> {
    is_word(text.trim()).then(|| text.trim().into())
}

fn is_word(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_operator_is_read_and_nonsense_is_refused() {
        let parsed = parse(" a = b, c==d,x.io/e != ,f in (h, g),i notin(j),k, ! l").unwrap();
        assert_eq!(
            parsed.to_string(),
            "a=b,c=d,x.io/e!=,f in (g,h),i notin (j),k,!l"
        );
        for bad in [
            "a,", "=b", "a b", "a in b", "a in (b", "a=b=c", "a>1", "a/b/c",
        ] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 5000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_parses_reads_the_same_when_printed(
            text in r"([ab/é(),!= ]| in | notin ){0,10}",
        ) {
            if let Ok(selector) = parse(&text) {
                prop_assert_eq!(parse(&selector.to_string()), Ok(selector));
            }
        }
    }
}
