//! What is due to happen, in order of time and then of scheduling.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::clock::{NEVER, Nanos};

/// The heap holds only small keys, because events are large.
#[derive(Debug)]
pub struct Queue<T> {
    due: BinaryHeap<Reverse<(Nanos, u32, u32)>>,
    slots: Vec<Option<T>>,
    free: Vec<u32>,
    scheduled: u32,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self { due: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), scheduled: 0 }
    }

    #[inline]
    pub fn push(&mut self, at: Nanos, event: T) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] = Some(event);
        self.scheduled = self.scheduled.wrapping_add(1);
        self.due.push(Reverse((at, self.scheduled, slot)));
    }

    pub fn next_at(&self) -> Nanos {
        self.due.peek().map_or(NEVER, |Reverse((at, ..))| *at)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let Reverse((_, _, slot)) = self.due.pop()?;
        self.free.push(slot);
        self.slots[slot as usize].take()
    }
}
