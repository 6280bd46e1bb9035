//! `top` on a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use clap::ValueEnum;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use ratatui::{DefaultTerminal, Frame};

use super::view::{Order, Sort, View};
use super::{Feed, POLL};
use crate::terminal::harmless;

/// The most rows under the table of spans, with their heading.
const LOWER_ROWS: usize = 9;

struct Screen {
    view: View,
    order: Order,
    is_paused: bool,
    /// Keys go into the filter.
    is_typing: bool,
}

/// Until the user quits or the feed is over. The terminal is restored however that ends, a panic included.
pub fn show(feed: &mut Feed, order: Order) -> Result<()> {
    let signal = Arc::new(AtomicUsize::new(0));
    #[cfg(unix)]
    for number in [
        signal_hook::consts::TERM_SIGNALS,
        &[signal_hook::consts::SIGHUP],
    ]
    .concat()
    {
        signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
    }
    let view = View {
        title: feed.title.clone(),
        knows_earlier_spans: true,
        ..View::default()
    };
    let mut screen = Screen {
        view,
        order,
        is_paused: false,
        is_typing: false,
    };
    let outcome = ratatui::try_init()
        .map_err(Into::into)
        .and_then(|mut terminal| {
            let outcome = screen.run(&mut terminal, feed, &signal);
            let _ = terminal.show_cursor();
            // Its drop would panic if the terminal has gone.
            std::mem::forget(terminal);
            outcome
        });
    let _ = ratatui::try_restore();
    #[cfg(unix)]
    if let number @ 1.. = signal.load(Ordering::Relaxed) {
        signal_hook::low_level::emulate_default_handler(number as i32)?;
    }
    outcome
}

impl Screen {
    fn run(
        &mut self,
        terminal: &mut DefaultTerminal,
        feed: &mut Feed,
        signal: &AtomicUsize,
    ) -> Result<()> {
        let mut has_changed = true;
        // Relaxed: the number stands alone.
        while !feed.is_over() && signal.load(Ordering::Relaxed) == 0 {
            if let Some(view) = feed.next().filter(|_| !self.is_paused) {
                (self.view, has_changed) = (view, true);
            }
            if has_changed {
                terminal.draw(|frame| self.draw(frame))?;
            }
            has_changed = event::poll(POLL)?;
            if has_changed
                && event::read()?
                    .as_key_press_event()
                    .is_some_and(|key| self.quits_on(key))
            {
                break;
            }
        }
        Ok(())
    }

    fn quits_on(&mut self, key: KeyEvent) -> bool {
        let (sorts, order) = (Sort::value_variants(), &mut self.order);
        match (key.code, self.is_typing) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return true;
            }
            (KeyCode::Esc, _) => (order.filter, self.is_typing) = (String::new(), false),
            (KeyCode::Enter, true) => self.is_typing = false,
            (KeyCode::Backspace, true) => _ = order.filter.pop(),
            (KeyCode::Char(typed), true) => order.filter.push(typed),
            (KeyCode::Char('q'), _) => return true,
            (KeyCode::Char('/'), _) => self.is_typing = true,
            (KeyCode::Char(' ' | 'p'), _) => self.is_paused ^= true,
            (KeyCode::Char('s'), _) => order.sort = sorts[(order.sort as usize + 1) % sorts.len()],
            _ => {}
        }
        false
    }

    fn status(&self) -> String {
        let filter = harmless(&self.order.filter);
        if self.is_typing {
            return format!(" filter: {filter}_   Enter keeps it, Esc clears it");
        }
        let sort = self.order.sort.to_possible_value().unwrap_or_default();
        let filter = if filter.is_empty() {
            filter
        } else {
            format!(": {filter}")
        };
        let pause = if self.is_paused {
            "PAUSED, resume"
        } else {
            "pause"
        };
        format!(
            " s sort: {}   / filter{filter}   space {pause}   q quit",
            sort.get_name()
        )
    }

    fn draw(&self, frame: &mut Frame<'_>) {
        let tables = self.view.tables(&self.order);
        let height = |tables: &[String]| {
            let rows = tables
                .iter()
                .map(|table| table.lines().count().min(LOWER_ROWS));
            Constraint::Max(rows.max().unwrap_or(0) as u16)
        };
        let title = Text::from(self.view.heading()).bold();
        let rows = [
            Constraint::Length(title.height() as u16),
            Constraint::Min(2),
            height(&tables[1..3]),
            height(&tables[3..4]),
            height(&tables[4..]),
            Constraint::Length(1),
        ];
        let [heading, spans, lower, threads, heap, status] =
            Layout::vertical(rows).spacing(1).areas(frame.area());
        let [open, counters] = Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)])
            .spacing(2)
            .areas(lower);
        frame.render_widget(title, heading);
        for (table, area) in tables
            .into_iter()
            .zip([spans, open, counters, threads, heap])
        {
            let mut text = Text::from(table);
            if let Some(headings) = text.lines.first_mut() {
                *headings = std::mem::take(headings).reversed();
            }
            frame.render_widget(text, area);
        }
        frame.render_widget(Line::from(self.status()).reversed(), status);
    }
}
