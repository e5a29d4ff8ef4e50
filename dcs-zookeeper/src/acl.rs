//! Who may touch the nodes that a client creates.

use dcs_core::StoreError;
use zookeeper_client::{self as zk, AuthId, Permission};

/// One entry of the access list that new nodes get.
#[derive(Clone, PartialEq, Eq)]
pub struct Acl(pub(crate) zk::Acl);

impl Acl {
    /// Grants `permissions` to `id` in `scheme`, such as `x509`, `digest`, `ip` or `world`.
    ///
    /// A permission is `CREATE`, `READ`, `WRITE`, `DELETE`, `ADMIN` or `ALL`, in any case.
    ///
    /// ```
    /// let readable = dcs_zookeeper::Acl::new("world", "anyone", ["read"])?;
    /// assert!(dcs_zookeeper::Acl::new("world", "anyone", ["look"]).is_err());
    /// # Ok::<(), dcs_core::StoreError>(())
    /// ```
    pub fn new(
        scheme: &str,
        id: &str,
        permissions: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, StoreError> {
        let mut granted = Permission::NONE;
        for name in permissions {
            granted = granted | permission(name.as_ref())?;
        }
        Ok(Self(zk::Acl::new(granted, AuthId::new(scheme, id))))
    }

    /// Grants everything to the identities with which the creating client has authenticated.
    pub fn creator() -> Self {
        Self(zk::Acl::new(Permission::ALL, AuthId::authed()))
    }
}

impl std::fmt::Debug for Acl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A digest id is `user:hash`, and the hash is unsalted.
        let id = self.0.id();
        let id = if self.0.scheme() == "digest" { id.split(':').next().unwrap_or(id) } else { id };
        write!(f, "{}:{id}:{}", self.0.scheme(), self.0.permission())
    }
}

fn permission(name: &str) -> Result<Permission, StoreError> {
    Ok(match name.trim().to_ascii_uppercase().as_str() {
        "CREATE" => Permission::CREATE,
        "READ" => Permission::READ,
        "WRITE" => Permission::WRITE,
        "DELETE" => Permission::DELETE,
        "ADMIN" => Permission::ADMIN,
        "ALL" => Permission::ALL,
        _ => {
            return Err(StoreError::InvalidSettings(format!(
                "{name:?} is no ZooKeeper permission: give CREATE, READ, WRITE, DELETE, ADMIN or ALL"
            )));
        }
    })
}
