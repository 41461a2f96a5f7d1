//! Who is running this command, for the history and for the notes on controls.

use paddock_client::Client;

/// `user@host`, as this machine reports them.
pub fn author() -> String {
    let user = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten();
    let user = std::env::var("SUDO_USER").ok().or(user.map(|user| user.name));
    let host = nix::unistd::gethostname().unwrap_or_default();
    format!("{}@{}", user.unwrap_or_default(), host.to_string_lossy())
}

/// What the session has logged in as, such as `x509:CN=ops`. `None` if it has only its address.
pub async fn authenticated(client: &Client) -> Option<String> {
    let users = client.list_auth_users().await.ok()?;
    let logins = users.iter().filter(|user| !matches!(user.scheme(), "ip" | "super"));
    let logins: Vec<_> = logins.map(|user| format!("{}:{}", user.scheme(), user.user())).collect();
    if logins.is_empty() { None } else { Some(logins.join(", ")) }
}

/// Both of the above, in one text.
pub async fn who(client: &Client) -> String {
    match authenticated(client).await {
        Some(identity) => format!("{} ({identity})", author()),
        None => author(),
    }
}
