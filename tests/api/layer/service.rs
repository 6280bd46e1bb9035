//! The example service, in real Perfetto.

use serde_json::json;

use crate::common::{perfetto, program, text};

#[allow(dead_code, reason = "its `main`")]
#[path = "../../../examples/service.rs"]
mod example;

#[test]
#[ignore = "needs node and tools/viewers/setup.sh"]
fn perfetto_shows_its_slices_tracks_arguments_and_arrows() {
    let service = program(|path| example::run(path).unwrap());
    for path in ["trace.json", "trace.pftrace"] {
        let output = service.run(path);
        assert!(output.status.success(), "{}", text(&output.stderr));
        let [nesting, counts, tracks, statuses, arrows] = perfetto(
            service.path(path),
            [
                "select distinct s.name, s.category, parent.name from slice s
                 join thread_track t on t.id = s.track_id left join slice parent on parent.id = s.parent_id
                 where s.name != 'session' and s.dur >= 0 and s.category not like 'mio%' order by 1",
                "select s.name, thread.name = 'database', count(*) from slice s
                 join thread_track t on t.id = s.track_id join thread using (utid)
                 where s.name in ('query', 'render', 'no such user') group by 1, 2 order by 1",
                "select name, count(*), sum(dur = -1) from slice
                 where track_id not in (select id from thread_track)
                   and name in ('call', 'serve', 'session', 'handle') group by 1 order by 1",
                "select status, count(distinct user) from (
                   select arg_set_id,
                     max(iif(key like '%.status', int_value, null)) as status,
                     max(iif(key like '%.user', int_value, null)) as user
                   from slice join args using (arg_set_id) where name = 'handle' group by 1)
                 where status is not null group by 1 order by 1",
                "select a.name, b.name, count(*) from flow
                 join slice a on a.id = slice_out join args x on x.arg_set_id = a.arg_set_id
                 join slice b on b.id = slice_in join args y on y.arg_set_id = b.arg_set_id
                 where x.key like '%.user' and y.key like '%.user' and x.int_value = y.int_value
                 group by 1, 2 order by 2",
            ],
        );
        let expected = json!([
            ["audit", "service", null],
            ["connection", "service", null],
            ["handle", "service", "connection"],
            ["no such user", "service", "handle"],
            ["query", "db", null],
            ["render", "service", "handle"],
            ["serve", "service", null],
        ]);
        assert_eq!(nesting, expected, "{path}");
        let expected = json!([["no such user", 0, 3], ["query", 1, 12], ["render", 0, 12]]);
        assert_eq!(counts, expected, "{path}");
        let expected = json!([
            ["call", 12, 0],
            ["handle", 12, 0],
            ["serve", 1, 1],
            ["session", 3, 0]
        ]);
        assert_eq!(tracks, expected, "{path}");
        assert_eq!(statuses, json!([[200, 9], [404, 3]]), "{path}");
        let expected = json!([["handle", "audit", 12], ["handle", "query", 12]]);
        assert_eq!(arrows, expected, "{path}");
    }
}
