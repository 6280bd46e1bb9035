//! Slow requests with known culprits, which `causes.rs` builds as an ordinary release program.
//!
//! `incidents CASE` records some fast calls of `request` and then a slow one into `t.json`, beside a busy thread that has no part in it.

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    linux::main()
}

ringtrace::watch_waits!();

#[cfg(target_os = "linux")]
mod linux {
    use std::hint::black_box;
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::{Arc, Barrier, Condvar, Mutex, RwLock, mpsc};
    use std::thread;
    use std::time::{Duration, Instant};

    use ringtrace::{FutureExt, Stream};
    use tokio::runtime::{Builder, Runtime};
    use tokio::sync::Semaphore;
    use tokio::time::sleep;
    use tracing::{Instrument, info_span};
    use tracing_subscriber::prelude::*;

    const MS: Duration = Duration::from_millis(1);
    const LONG: Duration = Duration::from_millis(600);

    fn cpu_time() -> Duration {
        // SAFETY: zeroes are a valid `timespec`.
        let time = unsafe {
            let mut time = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time);
            time
        };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Functions that each use the CPU for some time. The numbers keep the compiler from merging them.
    macro_rules! workers {
        ($($name:ident $number:literal)*) => {$(
            #[inline(never)]
            fn $name(time: Duration) {
                // Reading this clock can end a thread's turn between two ticks, so long work reads it seldom.
                let (start, steps) = (cpu_time(), if time > 100 * MS { 60_000_000 } else { 4_000_000_u64 });
                while cpu_time() - start < time {
                    black_box((0..steps).fold($number, |sum, it| black_box(sum ^ it)));
                }
            }
        )*};
    }
    workers!(innocent_work 1 render_report 2 rebuild_index 3 quick_update 4 resize_image 5 mine_blocks 6);

    #[inline(never)]
    fn reload_settings() {
        thread::sleep(LONG);
        black_box(1);
    }

    #[inline(never)]
    fn read_config(socket: &mut UnixStream) {
        socket.read_exact(&mut [0]).unwrap();
    }

    #[inline(never)]
    fn poll_device() {
        (0..400).for_each(|_| thread::sleep(MS));
        black_box(2);
    }

    #[inline(never)]
    fn load_account(wait: &dyn Fn()) {
        wait();
        black_box(3);
    }

    #[inline(never)]
    fn audit_ledger(first: &Mutex<()>, both: &Barrier, second: &Mutex<()>) {
        let _first = first.lock();
        both.wait();
        drop(second.lock());
    }

    fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
        thread::Builder::new()
            .name(name.into())
            .spawn(work)
            .unwrap();
    }

    fn leak<T>(value: T) -> &'static T {
        Box::leak(Box::new(value))
    }

    fn pin_to(nth: usize) {
        // SAFETY: zeroes are an empty set, and the sets outlive the calls.
        unsafe {
            let (mut all, mut one) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sched_getaffinity(libc::getppid(), size_of_val(&all), &mut all);
            let cpus = (0..libc::CPU_SETSIZE as usize).filter(|it| libc::CPU_ISSET(*it, &all));
            libc::CPU_SET(cpus.take(nth + 1).last().unwrap(), &mut one);
            libc::sched_setaffinity(0, size_of_val(&one), &one);
        }
    }

    /// Prints how long it took, in nanoseconds.
    fn request(work: impl FnOnce()) {
        (0..10).for_each(|_| drop((ringtrace::span("request"), black_box(0))));
        let (_span, start) = (ringtrace::span("request"), Instant::now());
        work();
        println!("{}", start.elapsed().as_nanos());
    }

    /// The request waits while the thread `compactor` holds something, behind `queue` others.
    fn behind(queue: usize, hold: impl Fn(&dyn Fn()) + Send + Sync + 'static, wait: impl Fn()) {
        let (hold, (held, is_held)) = (leak(hold), mpsc::channel());
        spawn("compactor", move || {
            hold(&|| (held.send(()).unwrap(), rebuild_index(LONG / 2)).1)
        });
        is_held.recv().unwrap();
        for _ in 0..queue {
            spawn("bystander", move || hold(&|| quick_update(5 * MS)));
            thread::sleep(15 * MS);
        }
        request(|| load_account(&wait));
    }

    fn runtime(workers: usize) -> Runtime {
        match workers {
            1 => Builder::new_current_thread().enable_all().build(),
            _ => Builder::new_multi_thread()
                .worker_threads(workers)
                .enable_all()
                .build(),
        }
        .unwrap()
    }

    /// The last of some requests comes after `incident` has been started.
    fn serve<F: Future<Output = ()> + Send + 'static>(
        workers: usize,
        request: impl Fn(bool) -> F,
        incident: impl AsyncFnOnce(),
    ) {
        let runtime = runtime(workers);
        runtime.block_on(async {
            for _ in 0..10 {
                tokio::spawn(request(false)).await.unwrap();
            }
            let (start, last) = (Instant::now(), tokio::spawn(request(true)));
            incident().await;
            last.await.unwrap();
            println!("{}", start.elapsed().as_nanos());
        });
    }

    /// Each request awaits a timer, and meanwhile the last one starts some `jobs` that have no span.
    fn beside_jobs(workers: usize, is_traced: bool, jobs: usize, job: fn()) {
        let request = |is_last| async move {
            let work = async move {
                let timer = sleep(5 * MS).instrument(info_span!("db_query"));
                (0..if is_last { jobs } else { 0 })
                    .for_each(|_| drop(tokio::spawn(async move { job() })));
                timer.await
            };
            match is_traced {
                true => work.traced("request").await,
                false => work.instrument(info_span!("request")).await,
            }
        };
        serve(workers, request, async || {});
    }

    #[inline(never)]
    fn finish_export(permit: tokio::sync::SemaphorePermit<'_>) {
        drop(permit);
        black_box(4);
    }

    fn pool(has_span: bool) {
        let (pool, ready) = (leak(Semaphore::new(1)), leak(Semaphore::new(0)));
        let request = |is_last| async move {
            if is_last {
                ready.acquire().await.unwrap().forget();
            }
            async { drop(pool.acquire().await) }.traced("request").await
        };
        serve(2, request, async || {
            let permit = pool.acquire().await.unwrap();
            let export = async { (sleep(LONG).await, finish_export(permit)).1 };
            drop(if has_span {
                tokio::spawn(export.traced("export"))
            } else {
                tokio::spawn(export)
            });
            for _ in 0..if has_span { 3 } else { 0 } {
                tokio::spawn(
                    async { drop((pool.acquire().await, sleep(5 * MS).await)) }.traced("bystander"),
                );
            }
            sleep(30 * MS).await;
            ready.add_permits(1);
        });
    }

    fn fan_out() {
        let request = |is_last| {
            let [shard, pricing] = if is_last { [LONG / 3, LONG] } else { [MS; 2] };
            let work = async move {
                let mut children = Vec::from_iter(
                    (0..20).map(|_| tokio::spawn(sleep(shard).instrument(info_span!("shard")))),
                );
                children.push(tokio::spawn(
                    sleep(pricing).instrument(info_span!("pricing")),
                ));
                for child in children {
                    child.await.unwrap();
                }
            };
            async { work.instrument(info_span!("request")).await }
        };
        serve(2, request, async || {});
    }

    fn of_threads(case: &str) {
        let (mutex, other) = (leak(Mutex::new(())), leak(Mutex::new(())));
        let (rwlock, parking) = (leak(RwLock::new(())), leak(parking_lot::Mutex::new(())));
        match case {
            "work" => request(|| render_report(LONG / 2)),
            "mutex" => behind(
                0,
                |work| drop((mutex.lock(), work())),
                || drop(mutex.lock()),
            ),
            "queue" => behind(
                4,
                |work| drop((mutex.lock(), work())),
                || drop(mutex.lock()),
            ),
            "rwlock" => behind(
                2,
                |work| drop((rwlock.write(), work())),
                || drop(rwlock.read()),
            ),
            "parking_lot" => behind(
                4,
                |work| drop((parking.lock(), work())),
                || drop(parking.lock()),
            ),
            "channel" => {
                let (sender, receiver) = mpsc::channel();
                behind(
                    0,
                    move |work| (work(), sender.send(()).unwrap()).1,
                    || receiver.recv().unwrap(),
                );
            }
            "crossbeam" => {
                let (sender, receiver) = crossbeam_channel::bounded(1);
                behind(
                    0,
                    move |work| (work(), sender.send(()).unwrap()).1,
                    || receiver.recv().unwrap(),
                );
            }
            "condvar" => {
                let (is_done, changed) = leak((Mutex::new(false), Condvar::new()));
                let hold = |work: &dyn Fn()| {
                    (
                        work(),
                        *is_done.lock().unwrap() = true,
                        changed.notify_one(),
                    )
                        .2
                };
                behind(0, hold, || {
                    drop(changed.wait_while(is_done.lock().unwrap(), |it| !*it))
                });
            }
            "c_lock" => {
                let lock =
                    Box::into_raw(Box::new(libc::PTHREAD_MUTEX_INITIALIZER)).expose_provenance();
                // SAFETY: the mutex is never freed, and each thread unlocks what it has locked.
                let hold = move |work: &dyn Fn()| unsafe {
                    libc::pthread_mutex_lock(std::ptr::with_exposed_provenance_mut(lock));
                    work();
                    libc::pthread_mutex_unlock(std::ptr::with_exposed_provenance_mut(lock));
                };
                behind(0, hold, || hold(&|| {}));
            }
            "io" => {
                let (mut ours, mut theirs) = UnixStream::pair().unwrap();
                spawn("peer", move || {
                    (thread::sleep(LONG), theirs.write_all(&[0]).unwrap()).1
                });
                request(|| read_config(&mut ours));
            }
            "naps" => request(poll_device),
            "cpus" => {
                pin_to(0);
                (0..10).for_each(|_| drop((ringtrace::span("request"), render_report(40 * MS))));
                (0..16).for_each(|_| spawn("miner", || mine_blocks(100 * LONG)));
                let (_span, start) = (ringtrace::span("request"), Instant::now());
                render_report(40 * MS);
                println!("{}", start.elapsed().as_nanos());
            }
            "deadlock" => {
                let (both, start) = (Arc::new(Barrier::new(2)), Instant::now());
                let theirs = Arc::clone(&both);
                spawn("auditor", move || audit_ledger(other, &theirs, mutex));
                spawn("handler", move || {
                    request(|| {
                        drop((
                            mutex.lock(),
                            both.wait(),
                            load_account(&|| drop(other.lock())),
                        ))
                    })
                });
                thread::sleep(2 * LONG);
                println!("{}", start.elapsed().as_nanos());
            }
            _ => panic!("no case {case}"),
        }
    }

    pub fn main() {
        let case = std::env::args().nth(1).unwrap_or_default();
        tracing_subscriber::registry()
            .with(ringtrace::layer())
            .init();
        let stream = match &*case {
            "stall" => Stream::flight_recorder(10 * LONG, 8 << 20).dump_when_slower_than(
                "request",
                LONG / 2,
                "dump.json",
            ),
            _ => Stream::builder(std::env::args().nth(2).unwrap_or("t.json".into())),
        };
        stream.stacks(true).start().unwrap();
        spawn("innocent", || (pin_to(1), innocent_work(100 * LONG)).1);
        thread::sleep(30 * MS);
        match &*case {
            "only_worker" => beside_jobs(1, false, 1, reload_settings),
            "only_worker_traced" => beside_jobs(1, true, 1, reload_settings),
            "workers" => beside_jobs(2, false, 40, || resize_image(15 * MS)),
            "workers_traced" => beside_jobs(2, true, 40, || resize_image(15 * MS)),
            "pool" => pool(true),
            "pool_without_span" => pool(false),
            "fan_out" => fan_out(),
            "stall" => runtime(1).block_on(async {
                for _ in 0..10 {
                    sleep(MS).instrument(info_span!("request")).await;
                }
                tokio::spawn(async { reload_settings() }).await.unwrap();
                sleep(30 * MS).instrument(info_span!("request")).await;
                println!("{}", LONG.as_nanos());
            }),
            _ => of_threads(&case),
        }
        ringtrace::stop_streaming().unwrap();
    }
}
