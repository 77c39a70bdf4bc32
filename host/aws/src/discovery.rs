//! `--node-group-auto-discovery=asg:tag=…`.

use std::collections::BTreeMap;

/// The tags that a group must all have. An empty value asks only that the key exist.
#[derive(Clone, Debug, Default)]
pub struct Discovery(pub(crate) BTreeMap<String, String>);

impl Discovery {
    /// Repeated flags add up, as in Cluster Autoscaler.
    pub fn parse(flags: &[String]) -> Result<Self, String> {
        let mut tags = BTreeMap::new();
        for flag in flags {
            let invalid = || format!("--node-group-auto-discovery={flag}: on AWS write it as asg:tag=KEY,KEY=VALUE");
            for tag in flag.strip_prefix("asg:tag=").ok_or_else(invalid)?.split(',') {
                let (key, value) = tag.split_once('=').unwrap_or((tag, ""));
                tags.insert(
                    Some(key.trim()).filter(|key| !key.is_empty()).ok_or_else(invalid)?.into(),
                    value.trim().into(),
                );
            }
        }
        Ok(Self(tags))
    }

    /// The wanted tags that a group lacks, as `KEY` or `KEY=VALUE`.
    pub fn missing(&self, tags: &BTreeMap<String, String>) -> Vec<String> {
        let lacking =
            self.0.iter().filter(|(key, value)| tags.get(*key).is_none_or(|has| !value.is_empty() && has != *value));
        lacking.map(|(key, value)| if value.is_empty() { key.clone() } else { format!("{key}={value}") }).collect()
    }

    pub(crate) fn matches(&self, tags: &BTreeMap<String, String>) -> bool {
        !self.0.is_empty() && self.missing(tags).is_empty()
    }
}
