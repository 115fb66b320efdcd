//! The handle through which all work is spread over threads.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::ThreadPool;

/// The threads that one call may use. It is the only way to spread work, so a call never takes a
/// thread that its caller did not give it. Results do not depend on how many there are.
#[derive(Clone, Copy, Debug)]
pub struct Threads<'a>(Pool<'a>);

#[derive(Clone, Copy, Debug)]
enum Pool<'a> {
    None,
    Current,
    Given(&'a ThreadPool),
}

impl<'a> From<&'a ThreadPool> for Threads<'a> {
    fn from(pool: &'a ThreadPool) -> Self {
        Self(Pool::Given(pool))
    }
}

impl Threads<'static> {
    /// The calling thread alone.
    pub const ONE: Self = Self(Pool::None);
    /// The `rayon` pool that the calling thread is in, or else the global one.
    pub const CURRENT_POOL: Self = Self(Pool::Current);
}

// Jobs reach rayon as trait objects, so that its machinery is compiled once and not for each caller.
type Job<'a> = &'a mut (dyn FnMut() + Send);

impl Threads<'_> {
    /// How many there are.
    pub fn count(self) -> usize {
        match self.0 {
            Pool::None => 1,
            Pool::Current => rayon::current_num_threads(),
            Pool::Given(pool) => pool.current_num_threads(),
        }
    }

    /// Runs `work` on one of them, and waits for it. A library that `work` calls, and that uses
    /// `rayon` itself, is thereby kept to their pool.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        let mut work = Once::new(work);
        self.enter(&mut || work.call());
        work.result()
    }

    /// Runs both, side by side if a thread is free.
    pub fn join<A: Send, B: Send>(
        self,
        a: impl FnOnce() -> A + Send,
        b: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let (mut a, mut b) = (Once::new(a), Once::new(b));
        if self.count() == 1 {
            a.call();
            b.call();
        } else {
            self.enter(&mut || both(&mut || a.call(), &mut || b.call()));
        }
        (a.result(), b.result())
    }

    /// Calls `work` with each item and its index. Each call is a job that any thread may take.
    pub fn for_each<T: Send>(self, items: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
        if items.len() < 2 || self.count() == 1 {
            items.iter_mut().enumerate().for_each(|(index, item)| work(index, item));
        } else {
            self.enter(&mut || halve(0, items, &work));
        }
    }

    /// What `work` makes of each item, in order.
    pub fn map<T: Send, R: Send>(
        self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let mut slots = Vec::from_iter(items.into_iter().map(|item| (Some(item), None)));
        self.for_each(&mut slots, |_, (item, result)| *result = item.take().map(&work));
        slots.into_iter().filter_map(|(_, result)| result).collect()
    }

    /// As [`Self::map`], or the error of the first item that fails. Items after it are skipped.
    pub fn try_map<T: Send, R: Send, E: Send>(
        self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let failed = AtomicUsize::new(usize::MAX);
        let attempt = |(index, item)| {
            let result = (index < failed.load(Relaxed)).then(|| work(item))?;
            Some(result.inspect_err(|_| _ = failed.fetch_min(index, Relaxed)))
        };
        self.map(items.into_iter().enumerate(), attempt).into_iter().flatten().collect()
    }

    /// Starts `work` after what was started before it, and returns at once. With [`Threads::ONE`]
    /// there is no other thread, so it is done first.
    pub fn spawn(self, work: Box<dyn FnOnce() + Send>) {
        match self.0 {
            Pool::None => work(),
            Pool::Current => rayon::spawn_fifo(work),
            Pool::Given(pool) => pool.spawn_fifo(work),
        }
    }

    fn enter(self, job: Job) {
        match self.0 {
            Pool::None => job(),
            Pool::Current if rayon::current_thread_index().is_some() => job(),
            Pool::Current => rayon::scope(|_| job()),
            Pool::Given(pool) => pool.install(job),
        }
    }
}

fn both(a: Job, b: Job) {
    rayon::join(a, b);
}

fn halve<T: Send>(first: usize, items: &mut [T], work: &(dyn Fn(usize, &mut T) + Sync)) {
    if let [only] = items {
        return work(first, only);
    }
    let middle = items.len() / 2;
    let (early, late) = items.split_at_mut(middle);
    both(&mut || halve(first, early, work), &mut || halve(first + middle, late, work));
}

/// A closure that is called once through a `&mut`, and what it gave.
struct Once<F, T>(Option<F>, Option<T>);

impl<F: FnOnce() -> T, T> Once<F, T> {
    fn new(work: F) -> Self {
        Self(Some(work), None)
    }

    fn call(&mut self) {
        self.1 = self.0.take().map(|work| work());
    }

    fn result(self) -> T {
        self.1.expect("a job has run by the time that its pool returns")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use super::*;

    fn pool(threads: usize) -> ThreadPool {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads);
        builder.thread_name(|index| format!("given {index}")).build().unwrap()
    }

    #[test]
    fn work_goes_to_every_thread_of_the_given_pool_and_to_no_other() {
        let (pool, all_at_once) = (pool(4), Barrier::new(4));
        let name = |_| (all_at_once.wait(), std::thread::current().name().unwrap().to_owned()).1;
        let names = HashSet::<_>::from_iter(Threads::from(&pool).map(0..4, name));
        assert_eq!(names, (0..4).map(|index| format!("given {index}")).collect());
        let here = std::thread::current().id();
        let ids = pool.install(|| Threads::ONE.map(0..50, |_| std::thread::current().id()));
        assert!(ids.iter().all(|&id| id == ids[0] && id != here));
    }

    #[test]
    fn results_keep_their_order_and_the_first_failure_is_the_error() {
        for pool in [1, 2, 4].map(pool) {
            let threads = Threads::from(&pool);
            assert_eq!(threads.map(0..100, |n| 2 * n), Vec::from_iter((0..200).step_by(2)));
            assert_eq!(threads.join(|| 1, || "two"), (1, "two"));
            let fail = |n| if n % 30 == 17 { Err(n) } else { Ok(n) };
            assert_eq!(threads.try_map(0..100, fail), Err(17));
            assert_eq!(threads.try_map(0..3, fail), Ok(vec![0, 1, 2]));
        }
    }
}
