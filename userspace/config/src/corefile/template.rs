//! `template CLASS TYPE [ZONES…]`.

use hickory_proto::rr::RecordType;

use super::statement::Statement;
use crate::{Domain, Field, Pattern, Problem, RecordTemplate, Template};

pub fn parse(it: &Statement, served: &[Domain]) -> Result<Template, Problem> {
    let everything = [Domain::root()];
    let args = it.args();
    let [class, query_type, zones @ ..] = &args[..] else {
        return Err(it.expected("template CLASS TYPE [ZONES…]"));
    };
    if !["IN", "ANY"].contains(&class.to_ascii_uppercase().as_str()) {
        return Err(it.problem("the class must be IN or ANY"));
    }
    let query_type: RecordType = (query_type.to_ascii_uppercase().parse())
        .map_err(|_| it.problem(format_args!("{query_type:?} is not a record type")))?;
    let mut template = Template {
        query_type: Some(query_type).filter(|&only| only != RecordType::ANY),
        zones: it.zones(zones, served)?,
        patterns: Vec::new(),
        rcode: 0,
        answer: Vec::new(),
        authority: Vec::new(),
        additional: Vec::new(),
        fallthrough: Vec::new(),
    };

    // First, so that records can be checked against them.
    let (matches, options): (Vec<_>, Vec<_>) =
        it.options()?.iter().partition(|option| option.name() == "match" && option.words.len() > 1);
    for option in matches {
        for text in option.args() {
            template.patterns.push(option.check(text.parse())?);
        }
    }
    for option in options {
        let records = || {
            let texts = option.args().into_iter();
            option.check(
                texts.map(|text| record(text, &template.patterns)).collect::<Result<Vec<_>, _>>(),
            )
        };
        match (option.name().as_str(), &option.args()[..]) {
            ("answer", [_, ..]) => template.answer.extend(records()?),
            ("authority", [_, ..]) => template.authority.extend(records()?),
            ("additional", [_, ..]) => template.additional.extend(records()?),
            ("rcode", [text]) => template.rcode = option.rcode(text)?,
            ("fallthrough", zones) => template.fallthrough = option.zones(zones, &everything)?,
            // Obsolete: CNAME targets are always looked up.
            ("upstream", _) => {}
            _ => {
                return Err(option.expected(
                    "match REGEXP…, answer RR, authority RR, additional RR, rcode CODE or fallthrough [ZONES…]",
                ));
            }
        }
    }
    Ok(template)
}

fn record(text: &str, patterns: &[Pattern]) -> Result<RecordTemplate, String> {
    let record: RecordTemplate = text.parse()?;
    for field in record.fields() {
        let is_captured = |Pattern(regex): &Pattern| match field {
            Field::Match(index) => *index < regex.captures_len(),
            Field::Group(name) => regex.capture_names().flatten().any(|group| group == name),
            _ => true,
        };
        let needs_pattern = matches!(field, Field::Match(1..) | Field::Group(_));
        if needs_pattern && !patterns.iter().any(is_captured) {
            return Err(format!("{text:?} names a group that no `match` has"));
        }
    }
    // What the other fields hold is known only when a query comes.
    if record.fields().all(|field| matches!(field, Field::Name | Field::Zone)) {
        record.render(|_| "example.".into())?;
    }
    Ok(record)
}
