//! The queries that are open on one upstream socket, whether it is UDP, TCP or TLS.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use foldhash::HashMap;
use futures::FutureExt;
use nodedns_resolver::{Question, Report};
use tokio::sync::{Notify, oneshot};

use crate::framing;

/// Shared by the queries and by the task that serves the socket.
pub(super) struct Channel {
    pub opened_at: u64,
    open: RefCell<HashMap<u16, Open>>,
    /// Each behind its length. All that are asked in one turn go out in one system call.
    unsent: RefCell<Vec<u8>>,
    filled: Notify,
    /// How many queries it has taken.
    taken: Cell<usize>,
    /// Whether it takes no more, and closes once those that it has are over.
    retired: Cell<bool>,
    has_replied: Cell<bool>,
    emptied: Notify,
}

/// How a question is to be sent.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    pub tcp: bool,
    pub edns: bool,
    pub recursion: bool,
}

struct Open {
    question: Rc<Question>,
    /// Taken by the first reply. The ID stays reserved until its [`Pending`] is dropped.
    report: Option<oneshot::Sender<Report>>,
}

impl Channel {
    pub fn new(now: u64) -> Rc<Self> {
        Rc::new(Self {
            opened_at: now,
            open: RefCell::default(),
            unsent: RefCell::default(),
            filled: Notify::new(),
            taken: 0.into(),
            retired: false.into(),
            has_replied: false.into(),
            emptied: Notify::new(),
        })
    }

    pub fn load(&self) -> usize {
        self.open.borrow().len()
    }

    pub fn taken(&self) -> usize {
        self.taken.get()
    }

    pub fn is_retired(&self) -> bool {
        self.retired.get()
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.emptied.notify_one();
    }

    /// Uses an unpredictable ID (RFC 5452 9.2). Far fewer queries are in flight than there are IDs.
    pub fn ask(self: &Rc<Self>, question: &Rc<Question>, manner: Manner) -> Pending {
        let mut open = self.open.borrow_mut();
        let mut id = rand::random();
        while open.contains_key(&id) {
            id = rand::random();
        }
        let (sender, report) = oneshot::channel();
        open.insert(id, Open { question: question.clone(), report: Some(sender) });
        self.taken.set(self.taken() + 1);
        framing::append(&mut self.unsent.borrow_mut(), |out| {
            question.write_query(out, id, manner.recursion, manner.edns);
        });
        self.filled.notify_one();
        Pending { channel: self.clone(), id, report }
    }

    /// Waits for queries, and puts them in `queries` in place of what it held.
    pub async fn take_unsent(&self, queries: &mut Vec<u8>) {
        self.filled.notified().await;
        queries.clear();
        std::mem::swap(queries, &mut self.unsent.borrow_mut());
    }

    /// Hands `message` to the query with its ID and question, if there is one.
    pub fn deliver(&self, message: &[u8], tcp: bool) {
        let mut open = self.open.borrow_mut();
        if let Some(&id) = message.first_chunk()
            && let Some(query) = open.get_mut(&u16::from_be_bytes(id))
            && let Some(report) = Report::read(message, &query.question, tcp)
            && let Some(sender) = query.report.take()
        {
            self.has_replied.set(true);
            let _ = sender.send(report);
        }
    }

    /// Ends every open query, since the socket has failed.
    pub fn fail(&self, tcp: bool) {
        self.retire();
        let interrupted = tcp && self.has_replied.get();
        for sender in self.open.borrow_mut().values_mut().filter_map(|query| query.report.take()) {
            let _ =
                sender.send(if interrupted { Report::Interrupted } else { Report::Unreachable });
        }
    }

    /// Returns, with the channel retired, once nothing has been open for `idle`.
    pub async fn outlived(&self, idle: Duration) {
        loop {
            if self.load() > 0 {
                self.emptied.notified().await;
            } else if self.is_retired()
                || idle.is_zero()
                || tokio::time::timeout(idle, self.emptied.notified()).await.is_err()
                    && self.load() == 0
            {
                return self.retired.set(true);
            }
        }
    }
}

/// A query that has been sent. Dropping it stops the wait for its reply.
pub(super) struct Pending {
    pub channel: Rc<Channel>,
    id: u16,
    report: oneshot::Receiver<Report>,
}

impl Future for Pending {
    type Output = Report;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Report> {
        self.report.poll_unpin(context).map(|report| report.unwrap_or(Report::Unreachable))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let mut open = self.channel.open.borrow_mut();
        open.remove(&self.id);
        if open.is_empty() {
            self.channel.emptied.notify_one();
        }
    }
}
