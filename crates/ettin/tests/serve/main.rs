//! `ettin serve`, as a process with clients.

mod api;
mod conversations;
mod disk;
mod fit;
mod harness;
mod install;
mod lifecycle;
mod openai_client;
mod options;
mod several;
mod vulkan;
