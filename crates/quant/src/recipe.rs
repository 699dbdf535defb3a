//! Rates that a user pins.

use std::fmt;
use std::str::FromStr;

use crate::Selector;

/// The bits of each weight of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize)]
pub struct Rate {
    pub(crate) half_bits: usize,
}

impl Rate {
    /// Not quantized.
    pub const FLOATS: Self = Self { half_bits: 32 };

    /// As a number.
    pub fn bits(self) -> f64 {
        self.half_bits as f64 / 2.0
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut rates =
            [2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 32].map(|half_bits| Self { half_bits }).into_iter();
        rates
            .find(|rate| text.trim().parse() == Ok(rate.bits()))
            .ok_or("give a whole number of bits from 1 to 8, or 1.5, 2.5 or 3.5, or 16 for no quantization")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bits().fmt(f)
    }
}

/// Parts of a model and their rates. Of two that name a tensor, the later wins.
#[derive(Clone, Debug, Default)]
pub struct Recipe(pub Vec<(Selector, Rate)>);

/// TOML, with a line such as `"experts:29-44" = 3` for each.
impl FromStr for Recipe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write lines such as \"experts:29-44\" = 3, with the quotes";
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let line =
                text.as_bytes()[..error.span().map_or(0, |span| span.start)].split(|&byte| byte == b'\n');
            format!("line {}: {}; {FORM}", line.count(), error.message())
        })?;
        let pin = |(key, value): (&String, &toml::Value)| {
            let bits = value.as_float().or(value.as_integer().map(|bits| bits as f64));
            let bits = bits.ok_or_else(|| format!("`{key}` is not given a number; {FORM}"))?;
            Ok((key.parse()?, bits.to_string().parse().map_err(|advice| format!("`{key}`: {advice}"))?))
        };
        table.iter().map(pin).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_keeps_its_order_and_names_its_mistakes() {
        let Recipe(pins) =
            "layers = 2.5 # most\r\n\"Experts:1-2\" = 3\r\nattention = 16\r\n".parse().unwrap();
        let pins = Vec::from_iter(pins.iter().map(|(part, rate)| format!("{part}={rate}")));
        assert_eq!(pins, ["layers=2.5", "experts:1-2=3", "attention=16"]);
        for (text, cause) in [
            ("head = 6\nexperts:1 = 3", "line 2"),
            ("head = 4.5", "1 to 8"),
            ("mlp.up_proj = 3", "with the quotes"),
            ("\"a:b\" = 3", "not a part"),
        ] {
            let error = text.parse::<Recipe>().unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn any_text_gives_allowed_rates_or_an_error() {
        let pieces = ["head", " = ", " = ", "3", ".5", "\n", "\"", "é", "[", "]", "nan", "-", "9"];
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..8)).filter_map(|_| rng.choice(pieces)).collect();
            let pins = text.parse::<Recipe>().unwrap_or_default().0;
            assert!(pins.iter().all(|(_, rate)| [3.0, 3.5].contains(&rate.bits())), "{text}");
        }
    }
}
