//! Makes and mixes EXL3 packs. Internal to ettin.
