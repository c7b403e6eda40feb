//! Writes the neutral form as a Messages request.

use crate::json::build::{Json, object};
use crate::translate::models::{Model, Off, Reasoning};
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{
    Choice, Format, Level, Media, MediaSource, Part, Request, Role, Turn, clamped,
};
use crate::translate::schema::{Strictness, Tally, is_not_an_object};

/// This API needs a cap, and thinking counts toward it, so a low one can leave no room for text.
const DEFAULT_CAP: u64 = 32_000;
const ASK_FOR_JSON: &str = "Reply with one JSON object and nothing else: no prose and no code fence.";

/// What the strict schemas of one request may have in all, before Claude 5.6.
const MOST_STRICT: Tally = Tally { schemas: 20, optional: 24, unions: 16 };

pub(super) const STRICT: Strictness = Strictness {
    requires_every_property: false,
    lacks: "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems maxItems \
            uniqueItems minProperties maxProperties prefixItems not contains minContains maxContains patternProperties \
            propertyNames if then else dependentRequired dependentSchemas",
    refuses: "",
    formats: "date-time time date duration email hostname uri ipv4 ipv6 uuid",
    takes_recursion: false,
};

impl crate::api::WriteRequest for super::Messages {
    fn write_request<'a>(
        &self,
        request: &'a Request<'a>,
        name: &'a str,
        model: &'a Model,
        omissions: &mut Omissions<'_>,
    ) -> Result<Json<'a>, Refusal> {
        let mut used = Tally::default();
        let format = write_format(request, &mut used, omissions)?;
        let asks_for_json = request.format.as_ref().is_some_and(|format| format.value == Format::AnyJson);
        let system = Json::lazy(move |add| {
            request.system.iter().for_each(|text| add(object! { "type": "text", "text": text }));
            add(asks_for_json.then(|| object! { "type": "text", "text": ASK_FOR_JSON }).into());
        });
        let messages = Json::lazy(move |add| {
            for (place, turn) in request.turns.iter().enumerate() {
                add(write_turn(turn, place + 1 == request.turns.len()));
            }
        });
        let tools = Json::list(request.tools.iter().map(|tool| {
            let (schema, is_strict) = STRICT.apply_if(
                tool.is_strict,
                &tool.schema,
                |more| !model.limits_strict || take_room(&mut used, more),
                omissions,
            );
            object! {
                "name": &tool.name.name,
                "description": Json::from(&tool.description).unless_empty(),
                "input_schema": schema,
                "strict": is_strict.then_some(true),
            }
        }));

        let cap = request.cap.unwrap_or(DEFAULT_CAP.min(model.most_tokens));
        let (thinking, effort) = write_thinking(request, model, cap, omissions);
        let samples = model.takes_sampling && thinking.is_none();
        omissions.discard(&request.seed);
        omissions.discard(&request.cache_key);
        Ok(object! {
            "model": name,
            "max_tokens": cap,
            "system": (asks_for_json || !request.system.is_empty()).then_some(system),
            "messages": messages,
            "tools": tools.unless_empty(),
            "tool_choice": write_choice(request),
            "thinking": thinking,
            "output_config": object! { "effort": effort.map(Level::as_str), "format": format }.unless_empty(),
            "stop_sequences": request.stop_list(),
            "temperature": clamped(&request.temperature, 1.0, samples, omissions),
            "top_p": clamped(&request.top_p, 1.0, samples && request.temperature.is_none(), omissions),
            "top_k": omissions.carry(&request.top_k, samples).copied(),
            "stream": request.stream.then_some(true),
        })
    }
}

fn take_room(used: &mut Tally, more: Tally) -> bool {
    let all = Tally {
        schemas: used.schemas + more.schemas,
        optional: used.optional + more.optional,
        unions: used.unions + more.unions,
    };
    let fits = all.schemas <= MOST_STRICT.schemas
        && all.optional <= MOST_STRICT.optional
        && all.unions <= MOST_STRICT.unions;
    if fits {
        *used = all;
    }
    fits
}

fn write_format<'a>(
    request: &Request<'_>,
    used: &mut Tally,
    omissions: &mut Omissions<'_>,
) -> Result<Option<Json<'a>>, Refusal> {
    let Some(format) = &request.format else { return Ok(None) };
    let Format::Schema { schema, .. } = &format.value else {
        // JSON with no schema can be asked for, but not enforced.
        omissions.drop(format.field);
        return Ok(None);
    };
    match (!is_not_an_object(schema)).then(|| STRICT.apply(schema)).flatten() {
        Some(strict) => {
            *used = Tally { schemas: 0, ..strict.tally };
            Ok(Some(object! { "type": "json_schema", "schema": strict.send(omissions) }))
        }
        None => omissions.block(format.field).map(|()| None),
    }
}

fn write_choice<'a>(request: &'a Request<'a>) -> Option<Json<'a>> {
    let one_call = request.one_call.as_ref().map(|_| true);
    let (kind, name) = match request.choice.as_ref().map(|choice| &choice.value) {
        None if one_call.is_none() => return None,
        Some(Choice::None) => return Some(object! { "type": "none" }),
        None | Some(Choice::Auto) => ("auto", None),
        Some(Choice::Required) => ("any", None),
        Some(Choice::Tool(tool)) => ("tool", Some(&tool.name)),
    };
    Some(object! { "type": kind, "name": name, "disable_parallel_tool_use": one_call })
}

/// Thinking gives way to whatever it clashes with. From Claude 5, a model thinks unless it is told not to.
fn write_thinking(
    request: &Request<'_>,
    model: &Model,
    cap: u64,
    omissions: &mut Omissions<'_>,
) -> (Option<Json<'static>>, Option<Level>) {
    let Some(effort) = request.effort.as_ref().map(|effort| effort.value) else { return (None, None) };
    match model.off {
        _ if effort.level != Level::None => {}
        Off::ByDefault => return (None, None),
        Off::Switch(kind) => return (Some(object! { "type": kind }), None),
        Off::Never => return (None, Some(Level::Low)),
    }
    let is_prefilled = request.turns.last().is_some_and(|turn| turn.role == Role::Assistant);
    // A quarter of the cap is kept for the answer.
    let room = cap - cap / 4;
    match &model.reasoning {
        _ if request.forces_a_tool() || is_prefilled => {}
        Reasoning::Levels(_) => {
            let display = request.options.shows_reasoning.then_some("summarized");
            return (Some(object! { "type": "adaptive", "display": display }), model.level(effort.level));
        }
        Reasoning::Budget(range)
            if room >= *range.start() && tool_loop_opens_with_thinking(&request.turns) =>
        {
            let budget = effort.budget.clamp(*range.start(), room);
            return (Some(object! { "type": "enabled", "budget_tokens": budget }), None);
        }
        _ => {}
    }
    omissions.discard(&request.effort);
    (None, None)
}

/// Also true if no tool loop is under way.
fn tool_loop_opens_with_thinking(turns: &[Turn<'_>]) -> bool {
    let in_loop = |turn: &&Turn<'_>| {
        turn.role == Role::Assistant || turn.parts.iter().any(|part| part.result().is_some())
    };
    let opening = turns.iter().rev().take_while(in_loop).last();
    opening.is_none_or(|turn| turn.parts.iter().any(|part| matches!(part, Part::Sealed(_))))
}

fn write_turn<'a>(turn: &'a Turn<'a>, is_last: bool) -> Json<'a> {
    // A turn that has thinking must open with it, even if it was merged from several.
    let opening = turn.parts.iter().position(|part| matches!(part, Part::Sealed(_)));
    let blocks = Json::lazy(move |add| {
        let others = (0..turn.parts.len()).filter(|&place| Some(place) != opening);
        for place in opening.into_iter().chain(others) {
            let ends_request = is_last && place + 1 == turn.parts.len();
            let block = match &turn.parts[place] {
                // A prefill may not end in whitespace.
                Part::Text(text) if ends_request && turn.role == Role::Assistant => {
                    object! { "type": "text", "text": text.decode().trim_end().to_owned() }
                }
                part => write_block(part),
            };
            // The other APIs cache without being asked. Bedrock takes this mark only on a block.
            let is_marked = ends_request && !matches!(turn.parts[place], Part::Sealed(_));
            add(if is_marked { block.with("cache_control", object! { "type": "ephemeral" }) } else { block });
        }
    });
    object! { "role": if turn.role == Role::User { "user" } else { "assistant" }, "content": blocks }
}

fn write_blocks<'a>(parts: &'a [Part<'a>]) -> Json<'a> {
    Json::lazy(|add| parts.iter().for_each(|part| add(write_block(part))))
}

fn write_block<'a>(part: &'a Part<'a>) -> Json<'a> {
    match part {
        Part::Text(text) => object! { "type": "text", "text": text },
        Part::Media(media) => write_media(media),
        Part::Reasoning(_) => Json::Absent,
        Part::Sealed(seal) => match &seal.text {
            Some(text) => object! { "type": "thinking", "thinking": text, "signature": &seal.signature },
            None => object! { "type": "redacted_thinking", "data": &seal.signature },
        },
        Part::Call(call) => {
            object! { "type": "tool_use", "id": &call.id, "name": &call.tool.name, "input": call.arguments.object() }
        }
        Part::Result(result) => object! {
            "type": "tool_result",
            "tool_use_id": &result.id,
            "content": (!result.content.is_empty()).then(|| write_blocks(&result.content)),
            "is_error": result.is_error.then_some(true),
        },
    }
}

fn write_media<'a>(media: &'a Media<'a>) -> Json<'a> {
    let source = match &media.source {
        MediaSource::Url(url) => object! { "type": "url", "url": url },
        MediaSource::Base64 { mime, data } => object! { "type": "base64", "media_type": mime, "data": data },
    };
    object! { "type": if media.is_pdf { "document" } else { "image" }, "source": source }
}
