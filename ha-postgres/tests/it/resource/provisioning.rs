//! Filling the data directory, and never losing what was in it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use anyhow::{Result, ensure};
use ha_engine::{Condition, StopMode, SyncRule, Timeline};
use ha_runtime::Resource;
use serde_json::json;
use testkit::postgres::Version;
use testkit::{Certs, PATIENCE, eventually};

use super::fixture::{Done, Node, owner};

on_each_release!(
    a_new_cluster_lets_nobody_in_without_a_password,
    every_login_works_over_tls,
    data_is_deleted_only_when_worthless_or_asked_for,
    a_backup_is_restored_into_a_new_cluster,
);

/// Promotes `b`, and brings `a` back behind it.
async fn swap(a: &Node, b: &Node) -> Result<()> {
    a.stop(StopMode::Immediate).await.done()?;
    b.tell(json!({}), &["a"], &Default::default())?;
    b.promote(&SyncRule::default(), Timeline(2)).await.done()?;
    a.rewind(&b.source()).await.done()?;
    a.start_standby(Some(&b.source())).await.done()?;
    a.until("streaming", |report| report.streaming && report.timeline == Timeline(2))
        .await
        .map(drop)
}

async fn a_new_cluster_lets_nobody_in_without_a_password(version: Version) -> Result<()> {
    let mut patch = json!({"bootstrap": {"pg_hba": []}});
    let refusal =
        Node::new(version, "a", patch.clone()).await?.bootstrap().await.unwrap_err().to_string();
    assert!(
        refusal.starts_with("postgresql.authentication.superuser.password is required"),
        "{refusal}"
    );

    patch["postgresql"] = json!({"authentication": {
        "superuser": {"password": "s3cret"},
        "replication": {"username": "copy \"cat\" o'x", "password": "a:b\\c 'é' "},
        "rewind": {"username": "rewinder", "password": 1234},
    }});
    patch["bootstrap"]["initdb"] =
        json!(["data-checksums", {"encoding": "UTF8"}, {"wal-segsize": 1}]);
    patch["bootstrap"]["post_bootstrap"] =
        json!(format!("{}/psql -c 'CREATE TABLE made ()'", version.bin_dir().display()));
    let a = Node::new(version, "a", patch.clone()).await?;
    a.bootstrap().await.done()?;
    let made = a.probe().await;
    assert!(made.unused && made.sealed && made.timeline == Timeline(1), "{made:?}");
    a.start_primary(&SyncRule::default()).await.done()?;
    assert_eq!(a.probe().await.identity, made.identity);
    assert!(a.connect("").await.is_err());
    a.connect("password=s3cret").await?.batch_execute("TABLE made").await?;

    let b = a.standby("b", patch).await?;
    swap(&a, &b).await?;
    for text in [format!("{:?}", a.postgres), fs::read_to_string(a.path("data/postgresql.conf"))?] {
        assert!(!text.contains("s3cret") && !text.contains("a:b"), "{text}");
    }
    Ok(())
}

async fn every_login_works_over_tls(version: Version) -> Result<()> {
    let certs = Certs::new()?;
    for key in [&certs.server.key, &certs.client.key] {
        fs::set_permissions(key, fs::Permissions::from_mode(0o600))?;
        owner()?.map_or(Ok(()), |(uid, gid)| chown(key, Some(uid), Some(gid)))?;
    }
    let login = json!({"sslmode": "verify-full", "sslrootcert": certs.ca, "sslcert": certs.client.cert, "sslkey": certs.client.key});
    let patch = json!({"postgresql": {
        "authentication": {"superuser": login, "replication": login},
        "pg_hba": ["hostssl all all all cert map=agents", "hostssl replication all all cert map=agents"],
        "pg_ident": ["agents client postgres", "agents client replicator"],
        "parameters": {"ssl": "on", "ssl_ca_file": certs.ca, "ssl_cert_file": certs.server.cert, "ssl_key_file": certs.server.key},
    }});
    let mut a = Node::primary(version, patch.clone()).await?;
    assert!(a.connect("").await.is_err());
    let b = a.standby("b", patch).await?;
    swap(&a, &b).await?;

    let stranger = Certs::new()?;
    a.reload_with(
        json!({"postgresql": {"authentication": {"superuser": {"sslrootcert": stranger.ca}}}}),
    )?;
    a.restart_agent().await?;
    let condition = a.probe().await.condition;
    assert!(
        matches!(&condition, Condition::Failing { cause } if cause.contains("certificate")),
        "{condition:?}"
    );
    Ok(())
}

async fn data_is_deleted_only_when_worthless_or_asked_for(version: Version) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    let slow = "sh -c 'cp -a \"$0\"/. $DIR/data; echo $$ > $DIR/copier; exec sleep 600'";
    let methods = json!({"postgresql": {
        "create_replica_methods": ["broken", "slow"],
        "broken": {"command": "false"},
        "slow": {"command": format!("{slow} {}", a.path("data").display()), "no_params": true},
    }});
    let mut b = Node::new(version, "b", methods).await?;
    let source = a.source();
    let copy =
        async |b: &Node, discard| Resource::clone_from(&b.postgres, &source, discard).await.done();

    fs::create_dir(b.path("data"))?;
    fs::write(b.path("data/thesis.tex"), "precious")?;
    assert!(matches!(b.probe().await.condition, Condition::Failing { .. }));
    for refusal in [copy(&b, true).await, b.bootstrap().await.done()] {
        assert!(refusal.unwrap_err().to_string().contains("is not a PostgreSQL data directory"));
    }
    assert_eq!(fs::read_to_string(b.path("data/thesis.tex"))?, "precious");
    fs::remove_dir_all(b.path("data"))?;

    b.bootstrap().await.done()?;
    let copier = tokio::select! {
        ended = copy(&b, false) => panic!("{ended:?}"),
        pid = eventually("the copy", PATIENCE, async || Ok(fs::read_to_string(b.path("copier"))?.trim().parse::<u32>()?)) => pid?,
    };
    eventually("the script's end", PATIENCE, async || {
        ensure!(fs::read(format!("/proc/{copier}/cmdline")).unwrap_or_default().is_empty());
        Ok(())
    })
    .await?;
    assert_eq!(b.moved_aside()?, 0, "unused data need not be kept");
    b.reload_with(json!({"postgresql": {"create_replica_methods": ["broken", "basebackup"]}}))?;
    b.restart_agent().await?;
    assert!(b.path("data/global/pg_control").exists());
    assert_eq!(b.probe().await.condition, Condition::Empty);
    assert!(b.start_standby(None).await.is_err());

    for (discard, kept) in [(false, 1), (false, 2), (true, 2)] {
        copy(&b, discard).await?;
        assert_eq!(b.moved_aside()?, kept);
        let report = b.probe().await;
        assert_eq!(
            (report.condition, report.identity),
            (Condition::Stopped { was_primary: false }, a.probe().await.identity)
        );
    }
    Ok(())
}

async fn a_backup_is_restored_into_a_new_cluster(version: Version) -> Result<()> {
    let archiving = json!({"postgresql": {"parameters": {"archive_mode": "on", "archive_command": "cp %p $DIR/%f"}}});
    let a = Node::primary(version, archiving).await?;
    let backup = Node::new(version, "backup", json!({})).await?;
    Resource::clone_from(&backup.postgres, &a.source(), false).await.done()?;
    a.sql("CREATE TABLE t AS SELECT 1 AS n").await?;
    a.sql("SELECT pg_create_restore_point('wanted'); INSERT INTO t VALUES (2)").await?;
    let last = a.sql("SELECT pg_walfile_name(pg_switch_wal())").await?;
    a.sees(&format!("SELECT last_archived_wal >= '{last}' FROM pg_stat_archiver"), "t").await?;

    let method = json!({"bootstrap": {"method": "from_backup", "from_backup": {
        "command": format!("sh -c 'cp -a {}/. \"${{2#--datadir=}}\"' -", backup.path("data").display()),
        "recovery_conf": {"restore_command": format!("cp {}/%f %p", a.dir.path().display()), "recovery_target_name": "wanted"},
    }}});
    let restored = Node::primary(version, method).await?;
    assert_eq!(restored.probe().await.timeline, Timeline(2));
    assert_eq!(restored.sql("INSERT INTO t VALUES (3); SELECT n FROM t ORDER BY n").await?, "1,3");
    Ok(())
}
