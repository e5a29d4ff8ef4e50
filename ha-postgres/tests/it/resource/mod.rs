//! Each action of the `Resource`, on real servers and without an engine.

/// Runs each `async fn(Version) -> Result<()>` on both releases.
macro_rules! on_each_release {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use testkit::postgres::Version;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL 15"]
            async fn v15() {
                super::$test(Version::V15).await.unwrap();
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL 18"]
            async fn v18() {
                super::$test(Version::V18).await.unwrap();
            }
        }
    )*};
}

mod commits;
mod configuring;
mod fixture;
mod provisioning;
mod records;
mod sealing;
mod settings;
mod timelines;
mod watching;
