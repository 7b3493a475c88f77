//! Settings as text, from one source or from several laid over each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Command};

use super::keys::{self, Kind};

#[derive(Clone, Debug)]
struct Setting {
    texts: Vec<String>,
    /// The file or preset that it came from; none for a flag.
    origin: Option<Arc<str>>,
}

/// Settings by key. As clap arguments, it is the flags of `sweep`.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    settings: BTreeMap<&'static str, Setting>,
}

impl Layer {
    pub fn insert(&mut self, key: &'static str, texts: Vec<String>, origin: Option<Arc<str>>) {
        self.settings.insert(key, Setting { texts, origin });
    }

    /// These settings, and `upper`'s where both have one.
    #[must_use]
    pub fn under(&self, upper: &Layer) -> Layer {
        let mut merged = self.clone();
        merged.settings.extend(upper.settings.clone());
        merged
    }

    pub fn has(&self, key: &str) -> bool {
        self.settings.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.settings.keys().copied()
    }

    pub fn names_an_axis(&self) -> bool {
        keys::all().any(|key| key.kind == Kind::Axis && self.has(key.name))
    }

    /// Parses a setting's texts, and names the setting in any error.
    fn read<T>(&self, key: &str, parse: impl FnOnce(&[String]) -> Result<T>) -> Result<Option<T>> {
        let Some(setting) = self.settings.get(key) else {
            return Ok(None);
        };
        parse(&setting.texts).map(Some).with_context(|| match &setting.origin {
            Some(origin) => format!("`{key}` in {origin}"),
            None => format!("--{key}"),
        })
    }

    pub fn value<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.read(key, |texts| match texts {
            [text] if !text.trim().is_empty() => parse(text.trim()),
            _ => bail!("takes one value"),
        })
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.value(key, |text| Ok(text.to_owned()))
    }

    /// A value that has commas of its own, and may also be written as an array.
    pub fn joined<T>(&self, key: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
        self.read(key, |texts| parse(&texts.join(",")))
    }

    /// Each item of a list, which may stand for several values.
    pub fn list<T>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<Vec<T>>,
    ) -> Result<Option<Vec<T>>> {
        self.read(key, |texts| {
            let items = texts.iter().flat_map(|text| text.split([',', ';', '\n'])).map(str::trim);
            let mut values = Vec::new();
            for item in items.filter(|item| !item.is_empty()) {
                values.extend(parse(item)?);
            }
            ensure!(!values.is_empty(), "the list is empty; give a value or leave it out");
            Ok(values)
        })
    }

    pub fn texts(&self, key: &str) -> Result<Vec<String>> {
        Ok(self.list(key, |item| Ok(vec![item.to_owned()]))?.unwrap_or_default())
    }

    pub fn switch(&self, key: &str) -> Result<bool> {
        let state = self.value(key, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => bail!("`{text}` is neither true nor false"),
        })?;
        Ok(state.unwrap_or(false))
    }
}

/// The entry of `choices` that `text` names, in any letter case and with `_` for `-`.
pub fn choose<T: Copy>(text: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T> {
    let wanted = text.to_ascii_lowercase().replace('_', "-");
    choices.iter().copied().find(|&choice| name(choice) == wanted).with_context(|| {
        let names: Vec<&str> = choices.iter().map(|&choice| name(choice)).collect();
        format!("`{text}` is unknown; choose from {}", names.join(", "))
    })
}

impl clap::FromArgMatches for Layer {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut layer = Self::default();
        layer.update_from_arg_matches(matches)?;
        Ok(layer)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for key in keys::all() {
            if let Some(texts) = matches.get_many::<String>(key.name) {
                self.insert(key.name, texts.cloned().collect(), None);
            }
        }
        Ok(())
    }
}

impl clap::Args for Layer {
    fn augment_args(command: Command) -> Command {
        command.args(keys::flags())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
