//! A recording as a pprof message.

use std::collections::HashMap;

use super::schema::*;
use crate::profile::data::{Allocations, Recording};

#[derive(Default)]
struct Strings {
    table: Vec<String>,
    indices: HashMap<String, u64>,
}

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        *self.indices.entry(text.to_owned()).or_insert_with(|| {
            self.table.push(text.to_owned());
            self.table.len() as u64 - 1
        })
    }

    fn value_type(&mut self, (name, unit): (&str, &str)) -> ValueType {
        ValueType {
            r#type: self.index(name),
            unit: self.index(unit),
        }
    }
}

pub fn encode(recording: &Recording) -> Profile {
    let run = &recording.run;
    let mut strings = Strings::default();
    // pprof requires the empty string first.
    strings.index("");
    let facts = serde_json::to_string(run).expect("a run is plain data");
    let mut profile = Profile {
        sample_type: SAMPLE_TYPES.map(|it| strings.value_type(it)).into(),
        default_sample_type: strings.index(CPU.0),
        period_type: Some(strings.value_type(CPU)),
        period: run.period_nanos,
        duration_nanos: run.wall_nanos,
        comment: vec![
            strings.index(&format!("{VERSION_COMMENT}{VERSION}")),
            strings.index(&format!("{RUN_COMMENT}{facts}")),
        ],
        ..Profile::default()
    };

    let program = run.command.first().filter(|name| !name.starts_with('['));
    let program = program.map_or("program", String::as_str);
    for (id, name) in (1..).zip([program].into_iter().chain(MAPPINGS.map(|it| it.1))) {
        profile.mapping.push(Mapping {
            id,
            filename: strings.index(name),
            has_functions: true,
        });
    }
    for stack in &recording.stacks {
        let ids = stack.frames.iter().map(|&frame| u64::from(frame) + 1);
        profile.sample.push(Sample {
            location_id: ids.rev().collect(),
            value: vec![stack.samples, stack.cpu_nanos, stack.wait_nanos, 0, 0, 0],
            label: Vec::new(),
        });
    }
    for (id, function) in (1..).zip(&recording.functions) {
        let line = function.line.into();
        profile.function.push(Function {
            id,
            name: strings.index(&function.name),
            filename: strings.index(&function.file),
            start_line: line,
        });
        let mapping = MAPPINGS.iter().position(|it| it.0 == function.owner);
        profile.location.push(Location {
            id,
            mapping_id: mapping.map_or(1, |index| index as u64 + 2),
            line: vec![Line {
                function_id: id,
                line,
            }],
        });
        let mut add = |kind, value| {
            let label = Label {
                key: strings.index(COUNTED),
                str: strings.index(kind),
            };
            profile.sample.push(Sample {
                location_id: vec![id],
                value,
                label: vec![label],
            });
        };
        if let Some(calls) = function.calls {
            add(CALLS, vec![0, 0, 0, calls, 0, 0]);
        }
        if let Some(Allocations { count, bytes }) = function.allocations {
            add(ALLOCATIONS, vec![0, 0, 0, 0, count, bytes]);
        }
    }
    profile.string_table = strings.table;
    profile
}
