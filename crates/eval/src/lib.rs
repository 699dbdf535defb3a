//! Measures what a model loses against its base. Internal to ettin.
