//! A sync for the tests of what the environment decides, such as credentials and proxies.

use super::{Finished, Running, Sandbox};

/// Syncs one record into the tab `t`, with these environment variables.
pub fn sync(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Finished {
    let mut config = sandbox.config.to_string();
    // Only a YAML file may lend the machine's credentials to a `subject`.
    if sandbox.config.get("subject").is_some() {
        sandbox.file("config.yaml", std::mem::replace(&mut config, "config.yaml".into()));
    }
    let mut command =
        sandbox.bare(&["sync", "--stream", "t", "--mode", "full_cdc", "--key", "id", "--config", &config]);
    let mut running = Running::start(command.envs(variables.iter().copied()));
    running.send(r#"{"id": "a"}"#);
    running.finish()
}
