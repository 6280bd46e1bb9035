//! A recording as a pprof message.

use std::collections::HashMap;

use super::schema::*;
use crate::profile::data::{self, Allocations, Recording};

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
    let (main, period) = match &run.heap {
        Some(heap) => (HEAP_TYPES[0], heap.period),
        None => (CPU, run.period_nanos),
    };
    let mut profile = Profile {
        sample_type: sample_types(run)
            .iter()
            .map(|it| strings.value_type(*it))
            .collect(),
        default_sample_type: strings.index(main.0),
        period_type: Some(strings.value_type(main)),
        period,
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
    let mut locations = Locations {
        recording,
        profile,
        strings,
        ids: HashMap::new(),
    };
    // Each function's first location is in the order of the functions.
    for (index, function) in (0..).zip(&recording.functions) {
        locations.add_function(&function.name, &function.file, function.line);
        locations.id(index, data::Line::default());
    }
    for stack in &recording.stacks {
        let line = |at: usize| stack.lines.get(at).copied().unwrap_or_default();
        let frames = stack.frames.iter().enumerate().rev();
        let location_id = frames
            .map(|(at, &function)| locations.id(function, line(at)))
            .collect();
        let mut labels =
            Vec::from_iter((run.repeats > 0).then_some((RUN, u64::from(stack.run) + 1)));
        let mut value = vec![stack.samples, stack.cpu_nanos, stack.wait_nanos, 0, 0, 0];
        if run.heap.is_some() {
            value = stack.held.map(|it| it.value).into();
            labels.extend(
                DEVIATIONS
                    .into_iter()
                    .zip(stack.held.map(|it| it.deviation())),
            );
        }
        let label = labels
            .into_iter()
            .filter(|it| it.1 > 0)
            .map(|(key, num)| Label {
                key: locations.strings.index(key),
                num,
                ..Label::default()
            });
        let label = label.collect();
        locations.profile.sample.push(Sample {
            location_id,
            value,
            label,
        });
    }
    let Locations {
        mut profile,
        mut strings,
        ..
    } = locations;
    for (id, function) in (1..).zip(&recording.functions) {
        let mut add = |kind, value| {
            let label = Label {
                key: strings.index(COUNTED),
                str: strings.index(kind),
                num: 0,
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

/// Adds each location to the profile at its first use.
struct Locations<'a> {
    recording: &'a Recording,
    profile: Profile,
    strings: Strings,
    ids: HashMap<(u32, data::Line), u64>,
}

impl Locations<'_> {
    fn add_function(&mut self, name: &str, file: &str, line: u32) -> u64 {
        let id = self.profile.function.len() as u64 + 1;
        self.profile.function.push(Function {
            id,
            name: self.strings.index(name),
            filename: self.strings.index(file),
            start_line: line.into(),
        });
        id
    }

    fn id(&mut self, index: u32, at: data::Line) -> u64 {
        if let Some(&id) = self.ids.get(&(index, at)) {
            return id;
        }
        let (id, recording) = (self.ids.len() as u64 + 1, self.recording);
        let function = &recording.functions[index as usize];
        let mut line = vec![Line {
            function_id: u64::from(index) + 1,
            line: at.number.into(),
        }];
        if let Some(file) = at.file {
            let function_id = self.add_function(&function.name, &recording.files[file as usize], 0);
            let number = std::mem::take(&mut line[0].line);
            line.insert(
                0,
                Line {
                    function_id,
                    line: number,
                },
            );
        }
        let mapping = MAPPINGS.iter().position(|it| it.0 == function.owner);
        let mapping_id = mapping.map_or(1, |index| index as u64 + 2);
        self.profile.location.push(Location {
            id,
            mapping_id,
            line,
        });
        self.ids.insert((index, at), id);
        id
    }
}
