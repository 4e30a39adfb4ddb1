//! A request that has been committed must also be counted, even if its sender hangs up.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Runs where it is polled. If it is dropped unfinished, the rest runs as a task of its own.
pub struct RunToEnd<F: Future<Output: Send> + Send + 'static>(pub Option<Pin<Box<F>>>);

impl<F: Future<Output: Send> + Send> Future for RunToEnd<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Some(work) = &mut self.0 else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send> Drop for RunToEnd<F> {
    fn drop(&mut self) {
        if let (Some(work), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(work);
        }
    }
}
