//! A chain of causes as text and as JSON.

use ringtrace::__private::format_nanos;
use serde_json::{Value, json};

use super::chain::{Chain, Link};
use super::model::Kind;

/// How many functions of a culprit's stack the text has.
const SHOWN_FRAMES: usize = 4;

fn frame((name, place): &(String, Option<String>)) -> String {
    place
        .as_ref()
        .map_or(name.clone(), |place| format!("{name} ({place})"))
}

impl Link {
    fn doing(&self) -> String {
        match self.call.as_deref() {
            Some("sleep") => "sleeping".into(),
            Some(call) => format!("blocked on {call}"),
            None => self.kind.doing().into(),
        }
    }

    /// Its function, or else its span.
    fn within(&self, has_line: bool) -> String {
        let awaits = matches!(
            self.kind,
            Kind::Awaiting | Kind::Task | Kind::Ready | Kind::NoWorker
        );
        match (
            self.place
                .as_ref()
                .filter(|_| !awaits || self.span.is_none() || !has_line),
            &self.span,
        ) {
            (Some(place), _) if has_line => format!(" in {}", frame(place)),
            (Some((name, _)), _) => format!(" in {name}"),
            (None, Some(span)) if self.task.as_ref() != Some(span) => {
                format!(" in the span {span}")
            }
            (None, _) => String::new(),
        }
    }

    /// What it waited with, or ended a wait with.
    fn through(&self) -> String {
        let is_telling =
            matches!(self.kind, Kind::Thread | Kind::Unknown) && !self.suspects.is_empty();
        self.means
            .as_ref()
            .filter(|_| is_telling)
            .map_or(String::new(), |it| format!(", through {it}"))
    }

    fn who(&self) -> String {
        let thread = self.thread.as_deref().unwrap_or("?");
        self.task
            .as_ref()
            .map_or(format!("thread {thread}"), |task| format!("task {task}"))
    }

    /// The same for a link that was waited for.
    fn clause(&self) -> String {
        let (who, within) = (self.who(), self.within(true));
        match (self.kind, &self.place) {
            (Kind::Unknown, _) => format!("{who}{within}"),
            (Kind::Ready | Kind::NoWorker, _) => format!("{who}, which had no worker"),
            (Kind::Running, _) if within.is_empty() => format!("{who}, which was busy"),
            (Kind::Running, _) => format!("{who}, which ran{within}"),
            (Kind::Awaiting, Some(place)) if self.span.is_some() => {
                format!("{who} in {}, after {}{within}", frame(place), self.doing())
            }
            _ => format!("{who}, which was {}{within}", self.doing()),
        }
    }

    /// Whether it is a wait for someone who is not known.
    fn is_blind(&self) -> bool {
        matches!(
            self.kind,
            Kind::Lock | Kind::Thread | Kind::Task | Kind::Ready | Kind::Unknown
        )
    }

    fn json(&self) -> Value {
        let (function, place) = self.place.clone().unzip();
        json!({ "thread": self.thread, "span": self.span, "stack": self.stack, "function": function, "place": place.flatten() })
    }
}

/// The link that is to blame, if any is known.
fn culprit(links: &[Link]) -> Option<&Link> {
    match links {
        [only] if only.is_blind() || matches!(only.kind, Kind::Preempted | Kind::Paused) => None,
        all => all.last(),
    }
}

impl Chain {
    pub fn kind(&self) -> &'static str {
        Self::kind_of(&self.0)
    }

    fn kind_of(links: &[Link]) -> &'static str {
        match (links[0].kind, links.get(1).map(|it| it.kind)) {
            (Kind::Preempted, _) | (Kind::Ready | Kind::NoWorker, Some(Kind::Preempted)) => {
                "too_few_cpus"
            }
            (Kind::Paused, _) => "paused",
            _ if culprit(links).is_none() => "unknown",
            (Kind::Running | Kind::InKernel, _) => "running",
            (Kind::Blocked(_), _) => "blocked",
            (Kind::Lock, _) => "lock",
            (Kind::Deadlock, _) => "deadlock",
            (Kind::Thread, _) => "thread",
            (Kind::Task, _) => "task",
            (Kind::Ready | Kind::NoWorker, Some(Kind::Running | Kind::InKernel)) => "busy_workers",
            (Kind::Ready | Kind::NoWorker, _) => "blocked_worker",
            (Kind::Awaiting | Kind::Unknown, _) => "awaiting",
        }
    }

    /// Whether it has a wait whose end only `watch_waits!` shows.
    pub fn lacks_waker(&self) -> bool {
        self.0[0].kind != Kind::Deadlock
            && self
                .0
                .last()
                .is_some_and(|it| matches!(it.kind, Kind::Lock | Kind::Thread))
    }

    /// What calls with the same cause have in common: the last wait of the chain, however they came to depend on it.
    pub fn summary(&self) -> String {
        let links = &self.0[self.0.len().saturating_sub(2)..];
        let (first, last) = (&links[0], &links[links.len() - 1]);
        let name = match (&last.task, &last.thread) {
            (Some(name), _) => name,
            _ if first.kind == Kind::Task => "a task",
            (_, thread) => thread.as_deref().unwrap_or("?"),
        };
        let (within, own) = (last.within(false), first.within(false));
        match Self::kind_of(links) {
            "lock" => format!("a lock held by {name}{within}"),
            "deadlock" => format!("probably a deadlock{own}, with {name}{within}"),
            "thread" | "task" => format!("waiting for {name}{within}"),
            "busy_workers" => format!("all workers busy{within}"),
            "blocked_worker" => format!("a worker blocked{within}"),
            "too_few_cpus" if last.kind == Kind::Running => {
                format!("too few CPUs, which went to {name}{within}")
            }
            "too_few_cpus" => "too few CPUs".into(),
            "paused" => "a pause of the whole process".into(),
            "unknown" if first.kind != Kind::Unknown => format!("unknown, {}{own}", first.doing()),
            "unknown" => format!("unknown{own}"),
            _ => format!("{}{own}", first.doing()),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let (first, last) = (&self.0[0], &self.0[self.0.len() - 1]);
        let mut lines = vec![format!(
            "{} {}{}{}",
            format_nanos(first.nanos),
            first.doing(),
            first.within(true),
            first.through()
        )];
        for [waiter, next] in self.0.array_windows() {
            let by = match waiter.kind {
                Kind::Lock => "released by",
                Kind::Deadlock => "never released: probably a deadlock with",
                Kind::Thread | Kind::Task => "woken by",
                Kind::Preempted => "the CPUs went to others, such as",
                _ => "the worker was",
            };
            let queue = match waiter.queued {
                0 => String::new(),
                count => format!("behind {count} more in the queue, "),
            };
            lines.push(match (waiter.kind, &next.task) {
                (Kind::Task, None) => format!(
                    "{queue}{by} a task without a span{}{}; it may have queued too",
                    next.within(true),
                    next.through()
                ),
                _ => format!("{queue}{by} {}", next.clause()),
            });
        }
        let at = lines.len() - 1;
        if let [own, all @ (1..)] = last.samples {
            lines[at] += &format!(", by {own} of {all} samples");
        } else if let (Kind::Blocked(_), waits @ 2..) = (last.kind, last.waits) {
            lines[at] += &format!(", {waits} times");
        }
        // Its own place is not said twice.
        let others = &last.suspects
            [usize::from(last.suspects.first() == last.place.as_ref()).min(last.suspects.len())..];
        if !others.is_empty() {
            let frames = Vec::from_iter(others.iter().take(SHOWN_FRAMES).map(frame)).join(" < ");
            lines.push(format!(
                "{}: {frames}{}",
                if others.len() < last.suspects.len() {
                    "called from"
                } else {
                    "stack"
                },
                if others.len() > SHOWN_FRAMES {
                    " < ..."
                } else {
                    ""
                }
            ));
        }
        lines.extend(match last.kind {
            Kind::Lock if self.lacks_waker() => Some("who held it is unknown".into()),
            Kind::Thread => Some("who ended the wait is unknown: it may have timed out".into()),
            Kind::Preempted => Some(
                "the CPUs went to other processes or to many threads, or a quota held it back"
                    .into(),
            ),
            _ => None,
        });
        lines
    }

    /// Where the call itself was meanwhile.
    pub fn own_json(&self) -> Value {
        self.0[0].json()
    }

    pub fn json(&self) -> Value {
        let nobody = || json!({ "thread": null, "span": null, "stack": [], "function": null, "place": null });
        let (first, culprit) = (&self.0[0], culprit(&self.0));
        let mut object = culprit.map_or_else(nobody, Link::json);
        (object["kind"], object["ns"]) = (self.kind().into(), first.nanos.into());
        object["task"] = json!(culprit.and_then(|it| it.task.as_ref()));
        object["call"] = json!(culprit.and_then(|it| it.call.as_ref()));
        object["samples"] = json!(culprit.map(|it| it.samples[0]));
        object["summary"] = self.summary().into();
        object
    }
}
