//! Against real OpenSSH.

mod bastion;
mod commands;
mod files;
mod logins;
mod snapshots;
