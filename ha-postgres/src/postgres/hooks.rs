//! The user's callbacks.

use ha_engine::records::MemberState;
use tokio::sync::oneshot;

use super::server::Server;

impl Server {
    /// Starts a callback, and ends the one before it. A reload's neither ends another nor is ended.
    pub async fn call_back(&self, event: &'static str, is_primary: bool) {
        let is_restart =
            self.status().is_some_and(|status| status.member.state == MemberState::Restarting);
        let event = match event {
            "on_stop" if is_restart => return,
            "on_start" if is_restart => "on_restart",
            event => event,
        };
        let context = self.context();
        let Some(command) = context.options.callbacks.get(event) else { return };
        let role = if is_primary { "primary" } else { "replica" };
        let (successor, superseded) = oneshot::channel();
        if event != "on_reload"
            && let Some(running) = self.memory().callback.replace(successor)
        {
            let _ = running.send(());
        }
        let superseded = async {
            if superseded.await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let program = context.script(event, command).args([event, role, &context.settings.scope]);
        if let Err(error) = program.start(superseded).await {
            tracing::warn!("{event}: {error}");
        }
    }
}
