//! The commands that look into a running program: `capture` and `top`. `connection` reaches the program.

pub mod capture;
mod connection;
mod termination;
pub mod top;
