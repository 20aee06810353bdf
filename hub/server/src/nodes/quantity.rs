//! Kubernetes quantities.

/// The value of one such as `1500m` or `16Gi`; 0 if the text is none.
pub fn quantity(text: &str) -> f64 {
    let number = text.trim_end_matches(char::is_alphabetic);
    let scale = match &text[number.len()..] {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "P" => 1e15,
        "E" => 1e18,
        "Ki" => 1024f64,
        "Mi" => 1024f64.powi(2),
        "Gi" => 1024f64.powi(3),
        "Ti" => 1024f64.powi(4),
        "Pi" => 1024f64.powi(5),
        "Ei" => 1024f64.powi(6),
        _ => return 0.0,
    };
    number.parse().unwrap_or(0.0) * scale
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
