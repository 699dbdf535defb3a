//! Internal to ettin.
