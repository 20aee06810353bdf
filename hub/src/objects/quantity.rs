//! Kubernetes quantities.

/// The value of one such as `1500m` or `16Gi`; 0 if the text is none.
pub fn quantity(text: &str) -> f64 {
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |letters: &str, letter: &str| {
        letters
            .find(letter)
            .filter(|_| letter.len() == 1)
            .map(|at| at as i32)
    };
    let scale = match &text[number.len()..] {
        "" => Some(1.0),
        unit if unit.ends_with('i') => {
            power("KMGTPE", &unit[..unit.len() - 1]).map(|at| 1024f64.powi(at + 1))
        }
        unit => power("num kMGTPE", unit).map(|at| 1000f64.powi(at - 3)),
    };
    number.parse().unwrap_or(0.0) * scale.unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_have_their_values() {
        let cases = [
            ("4", 4.0),
            ("1500m", 1.5),
            ("2Ki", 2048.0),
            ("1Gi", 1073741824.0),
            ("3M", 3e6),
            ("1e3", 1e3),
        ];
        for (text, value) in cases.into_iter().chain([
            ("1k", 1e3),
            ("", 0.0),
            ("4x", 0.0),
            ("1éi", 0.0),
            ("1i", 0.0),
        ]) {
            assert_eq!(super::quantity(text), value, "{text}");
        }
    }
}
