//! The simulated members, named `a` to `g`.

use std::fmt;

/// One member of a simulated cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member(u8);

/// The first member. It leads a cluster from [`Sim::formed`](crate::Sim::formed).
pub const A: Member = Member(0);
/// The second member.
pub const B: Member = Member(1);
/// The third member.
pub const C: Member = Member(2);
/// The fourth member.
pub const D: Member = Member(3);
/// The fifth member.
pub const E: Member = Member(4);
/// The sixth member.
pub const F: Member = Member(5);
/// The seventh member.
pub const G: Member = Member(6);

const NAMES: [&str; Member::LIMIT] = ["a", "b", "c", "d", "e", "f", "g"];

impl Member {
    /// The most members that a simulated cluster has.
    pub const LIMIT: usize = 7;

    /// The name by which engines and records know it.
    pub fn name(self) -> &'static str {
        NAMES[self.index()]
    }

    /// The member with this name.
    pub fn named(name: &str) -> Option<Self> {
        let &[letter] = name.as_bytes() else { return None };
        let index = letter.wrapping_sub(b'a');
        (usize::from(index) < Self::LIMIT).then_some(Self(index))
    }

    /// Its place in [`Blueprint::members`](crate::Blueprint::members).
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn at(index: usize) -> Self {
        Self((index % Self::LIMIT) as u8)
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A set of members, made from one member or an array of them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Members(u8);

impl Members {
    /// Everyone, including those who join later.
    pub const ALL: Self = Self((1 << Member::LIMIT) - 1);

    /// Whether `member` is in the set.
    pub fn contains(self, member: Member) -> bool {
        self.0 >> member.0 & 1 == 1
    }

    pub(crate) fn from_bits(bits: u8) -> Self {
        Self(bits & Self::ALL.0)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Member> {
        (0..Member::LIMIT).map(Member::at).filter(move |member| self.contains(*member))
    }

    pub(crate) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(crate) fn add(&mut self, others: impl Into<Self>) {
        self.0 |= others.into().0;
    }

    pub(crate) fn remove(&mut self, others: impl Into<Self>) {
        self.0 &= !others.into().0;
    }
}

impl From<Member> for Members {
    fn from(member: Member) -> Self {
        Self(1 << member.0)
    }
}

impl<const N: usize> From<[Member; N]> for Members {
    fn from(members: [Member; N]) -> Self {
        Self(members.iter().fold(0, |bits, member| bits | 1 << member.0))
    }
}

impl fmt::Debug for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ALL => f.write_str("everyone"),
            _ => f.debug_list().entries(self.iter()).finish(),
        }
    }
}
