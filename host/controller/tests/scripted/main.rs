//! The loop through exact sequences of events that random runs do not produce.

mod growing;
mod removing;
mod rig;
mod templates;
