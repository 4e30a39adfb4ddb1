//! The one thread that writes a log. It syncs whatever commits are ready as one group.

use std::io;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use crate::folder::segment_name;
use crate::frame::Frame;
use crate::segment::Segment;
use crate::shared::Shared;
use crate::tail::Tail;
use crate::{Epoch, Position, Reservation, Unavailable};

const GROUP_BYTES: u64 = 8 << 20;

pub enum Job {
    /// A place in the order. The commit follows once its spans are encoded.
    Append(Epoch, oneshot::Receiver<Commit>),
    Delete(Position),
    Stop,
}

pub struct Commit {
    pub frame: Frame,
    pub reservation: Option<Reservation>,
    pub reply: oneshot::Sender<Result<Position, Unavailable>>,
}

pub struct Writer {
    shared: Arc<Shared>,
    /// The newest segment's file, once it is open.
    tail: Option<Tail>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, tail: None }
    }

    pub fn run(mut self, jobs: mpsc::Receiver<Job>) {
        let mut is_stopping = false;
        while !is_stopping && let Ok(first) = jobs.recv() {
            let (mut group, mut bytes, mut obsolete) = (Vec::new(), 0, Vec::new());
            for job in std::iter::once(first).chain(jobs.try_iter()) {
                match job {
                    Job::Append(epoch, commit) => {
                        let Ok(commit) = commit.blocking_recv() else { continue };
                        if epoch == self.shared.state.lock().epoch {
                            bytes += commit.frame.len();
                            group.push(commit);
                        } else {
                            let _ =
                                commit.reply.send(Err(Unavailable::Disk("an earlier write failed".into())));
                        }
                    }
                    Job::Delete(start) => obsolete.push(start),
                    Job::Stop => is_stopping = true,
                }
                if bytes >= GROUP_BYTES {
                    break;
                }
            }
            self.commit(group);
            if let Some(folder) = &self.shared.folder {
                obsolete.into_iter().for_each(|start| folder.remove(&segment_name(start)));
            }
        }
    }

    fn commit(&mut self, group: Vec<Commit>) {
        let mut end = self.shared.state.lock().head;
        let (mut frames, mut waiting) = (Vec::new(), Vec::new());
        for Commit { mut frame, reservation, reply } in group {
            // An empty commit writes nothing. It only waits for those before it.
            if !frame.records.is_empty() {
                frame.start = end;
                end = frame.end();
                frames.push(frame);
            }
            waiting.push((reservation, reply, end));
        }
        let outcome = if frames.is_empty() { Ok(()) } else { self.append(frames) };
        for (reservation, reply, end) in waiting {
            drop(reservation);
            let _ = reply.send(outcome.clone().map(|()| end));
        }
    }

    fn append(&mut self, frames: Vec<Frame>) -> Result<(), Unavailable> {
        let Some(active) = self.shared.state.lock().segments.back().copied() else { return Ok(()) };
        let written = self.write(active, &frames).map_err(|error| error.to_string());
        if written.is_err() {
            // After a failed sync the kernel may call lost pages clean, so the file is not used again.
            self.tail = None;
        }
        let mut state = self.shared.state.lock();
        match &written {
            Ok(()) => self.shared.publish(&mut state, frames),
            Err(cause) => {
                tracing::error!(
                    "cannot write the queue of {}: {cause}; refusing requests until it can",
                    self.shared.name
                );
                state.epoch = state.epoch.next();
                state.failure = Some(cause.clone());
            }
        }
        let (head, len) = (state.head, state.head.offset - active.start.offset);
        if len > 0 && (written.is_err() || len >= state.segment_bytes()) {
            self.tail = None;
            state.segments.push_back(Segment::empty(head));
            self.shared.release(&mut state);
            drop(state);
            // Its name records the head, which must outlive the older segments. The next write
            // tries again, and reports, if this fails.
            let _ = self.open(Segment::empty(head));
        }
        written.map_err(Unavailable::Disk)
    }

    fn open(&mut self, active: Segment) -> io::Result<()> {
        if let (None, Some(folder)) = (&self.tail, &self.shared.folder) {
            let file = folder.open(&segment_name(active.start))?;
            folder.sync()?;
            let manifest = self.shared.state.lock().manifest();
            folder.save_manifest(&manifest);
            self.tail = Some(Tail::new(file));
        }
        Ok(())
    }

    fn write(&mut self, active: Segment, frames: &[Frame]) -> io::Result<()> {
        self.open(active)?;
        self.tail.as_mut().map_or(Ok(()), |tail| tail.append(frames))
    }
}
