//! Hands out ports that neither the kernel nor another run of the test bed will take.

use std::{
    net::{TcpListener, UdpSocket},
    ops::Range,
};

use parking_lot::Mutex;

/// Below the range from which the kernel picks.
const PORTS: Range<u16> = 12_000..32_000;
const BLOCK_SIZE: u16 = 100;
/// Three quarters of them, so that a long benchmark leaves some for a run of the tests.
const MAX_BLOCKS: usize = 150;

/// This process's ports. It holds a block of them by binding the block's first port for UDP.
struct Held {
    blocks: Vec<UdpSocket>,
    ports: Vec<u16>,
    next: usize,
}

impl Held {
    fn take_a_block(&mut self) {
        for first in PORTS.step_by(BLOCK_SIZE.into()) {
            if let Ok(block) = UdpSocket::bind(("127.0.0.1", first)) {
                self.blocks.push(block);
                self.ports.extend(first..first + BLOCK_SIZE);
                return;
            }
        }
    }

    fn next_port(&mut self) -> u16 {
        if self.next == self.ports.len() && self.blocks.len() < MAX_BLOCKS {
            self.take_a_block();
        }
        if self.next == self.ports.len() {
            self.next = 0;
        }
        self.next += 1;
        self.ports[self.next - 1]
    }
}

/// A port that is free now.
///
/// No port comes again until all others have had their turn. A proxy that refuses and a server that
/// restarts leave theirs for a while, and need it back.
pub fn free_port() -> u16 {
    static HELD: Mutex<Held> = Mutex::new(Held {
        blocks: Vec::new(),
        ports: Vec::new(),
        next: 0,
    });
    std::iter::repeat_with(|| HELD.lock().next_port())
        .take(PORTS.len())
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a free port")
}
