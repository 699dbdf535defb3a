//! One model across several processes. Internal to ettin.
