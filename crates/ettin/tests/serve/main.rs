//! `ettin serve`, as a process with clients.

mod api;
mod harness;
mod lifecycle;
mod openai_client;
mod vulkan;
