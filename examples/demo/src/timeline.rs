//! Prints the agents' own log, and the story's, as one timeline.

use std::fmt;
use std::time::Instant;

use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

pub fn print_events() {
    tracing_subscriber::fmt().event_format(Timeline { start: Instant::now() }).init();
}

struct Timeline {
    start: Instant,
}

impl<S, N> FormatEvent<S, N> for Timeline
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        write!(line, "{:5.2}s  ", self.start.elapsed().as_secs_f64())?;
        // A member's span has one field, which reads name="ant".
        if let Some(span) = context.lookup_current()
            && let Some(fields) = span.extensions().get::<FormattedFields<N>>()
        {
            write!(line, "    {}  ", fields.split('"').nth(1).unwrap_or_default())?;
        }
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
