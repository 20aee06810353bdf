//! Manifests as the management cluster holds them: in sources that people write, or packed.

pub mod key_secret;
pub mod parts;
pub mod sources;

#[cfg(test)]
mod tests;
