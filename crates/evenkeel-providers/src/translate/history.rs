//! Puts a request into the one shape that every writer expects.
//!
//! Afterwards roles alternate and no turn or text is empty. A user's turn opens with its tool results, in the order
//! of their calls, and every call has one. Ids and names are valid for the target, and the only signed reasoning is the target's own.

use std::collections::{HashMap, HashSet};

use super::fit::TOOL_FAILED;
use super::ids::{CallIds, Declared, IdSet, Names};
use super::models::Model;
use super::omissions::{Omissions, Refusal};
use super::request::{Arguments, Choice, Part, Request, Role, ToolResult, Turn};
use crate::json::text::Text;

/// Stands for a last turn with nothing in it, which Messages and Gemini refuse.
const NOTHING_SAID: &str = "(empty)";

/// Stands for the result of a call that the user broke in on. Most APIs refuse a call with none.
const NO_RESULT: &str = "This call has no result: the conversation went on without it.";

/// What the way back needs to know.
#[derive(Debug, Default)]
pub(super) struct Renamed {
    pub(super) tools: HashMap<String, Declared>,
    /// The call ids in the caller's history.
    pub(super) ids: IdSet,
}

pub(super) fn prepare(
    request: &mut Request<'_>,
    model: &Model,
    issuers: &[String],
    omissions: &mut Omissions<'_>,
) -> Result<Renamed, Refusal> {
    request.system.retain(|text| !text.is_blank());
    merge_turns(&mut request.turns, model, issuers);
    if request.turns.last().is_some_and(|turn| turn.role == Role::Assistant) && !model.takes_prefill {
        omissions.block("prefill")?;
        request.turns.pop();
    }
    if request.turns.is_empty() {
        request.say(Role::User, vec![Part::Text(Text::plain(NOTHING_SAID))]);
    }
    request.cap = request.cap.map(|cap| cap.clamp(1, model.most_tokens));

    let mut names = Names::new(model.names, &request.tools);
    prepare_tools(request, model, &mut names, omissions)?;
    let ids = pair_results(&mut request.turns, &mut names, CallIds::new(model.ids));
    Ok(Renamed { tools: names.changed, ids })
}

fn merge_turns(turns: &mut Vec<Turn<'_>>, model: &Model, issuers: &[String]) {
    let last_role = turns.last().map(|turn| turn.role);
    let mut kept = 0;
    for index in 0..turns.len() {
        let mut turn = Turn { role: turns[index].role, parts: std::mem::take(&mut turns[index].parts) };
        turn.parts.retain_mut(|part| match part {
            Part::Text(text) => !text.is_blank(),
            Part::Reasoning(text) => model.wants_reasoning_back && !text.is_empty(),
            Part::Sealed(seal) => issuers.contains(&seal.issuer),
            Part::Result(result) => {
                result.content.retain(|part| !part.text().is_some_and(Text::is_blank));
                true
            }
            Part::Media(_) | Part::Call(_) => true,
        });
        if turn.parts.is_empty() {
            continue;
        }
        // Reasoning that led to nothing is refused when it comes back.
        let only_reasons = |last: &Turn<'_>| {
            last.parts.iter().all(|part| matches!(part, Part::Reasoning(_) | Part::Sealed(_)))
        };
        if turns[..kept].last().is_some_and(|last| last.role != turn.role && only_reasons(last)) {
            kept -= 1;
        }
        match turns[..kept].last_mut() {
            Some(last) if last.role == turn.role => last.parts.append(&mut turn.parts),
            _ => {
                turns[kept] = turn;
                kept += 1;
            }
        }
    }
    turns.truncate(kept);
    if last_role == Some(Role::User) && turns.last().is_some_and(|turn| turn.role == Role::Assistant) {
        turns.push(Turn { role: Role::User, parts: vec![Part::Text(Text::plain(NOTHING_SAID))] });
    }
}

fn prepare_tools(
    request: &mut Request<'_>,
    model: &Model,
    names: &mut Names,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let mut offered = HashSet::new();
    request.tools.retain(|tool| offered.insert(tool.name.clone()));
    let can_choose = match request.choice.as_ref().map(|choice| &choice.value) {
        Some(Choice::Tool(name)) => model.takes_forced_tool && offered.contains(name),
        Some(Choice::Required) => model.takes_forced_tool && !offered.is_empty(),
        _ => true,
    };
    if let Some(choice) = request.choice.take_if(|_| !can_choose) {
        omissions.block(choice.field)?;
    }
    if request.tools.is_empty() {
        request.choice = None;
        request.one_call = None;
    }
    for tool in &mut request.tools {
        names.make_valid(&mut tool.name, tool.is_free_form);
    }
    if let Some(Choice::Tool(name)) = request.choice.as_mut().map(|choice| &mut choice.value) {
        names.make_valid(name, false);
    }
    Ok(())
}

/// Gives the ids that the caller's calls had.
fn pair_results(turns: &mut [Turn<'_>], names: &mut Names, mut ids: CallIds) -> IdSet {
    let mut seen = IdSet::default();
    // By the caller's id, which some servers give to several calls at once: each call's place, new id and tool.
    let mut waiting: HashMap<_, std::collections::VecDeque<_>> = HashMap::new();
    for turn in turns {
        if turn.role == Role::Assistant {
            waiting = HashMap::new();
            for (place, part) in turn.parts.iter_mut().enumerate() {
                if let Part::Call(call) = part {
                    names.make_valid(&mut call.tool, matches!(call.arguments, Arguments::FreeForm(_)));
                    seen.insert(&call.id);
                    let valid = ids.replacement(&call.id).map_or_else(|| call.id.clone(), Into::into);
                    let theirs = std::mem::replace(&mut call.id, valid);
                    waiting.entry(theirs).or_default().push_back((
                        place,
                        call.id.clone(),
                        call.tool.name.clone(),
                    ));
                }
            }
        } else if !waiting.is_empty() || turn.parts.iter().any(|part| part.result().is_some()) {
            let (mut results, mut rest) = (Vec::new(), Vec::new());
            for part in std::mem::take(&mut turn.parts) {
                let Part::Result(mut result) = part else {
                    rest.push(part);
                    continue;
                };
                match waiting.get_mut(&result.id).and_then(|calls| calls.pop_front()) {
                    Some((place, id, name)) => {
                        result.id = id;
                        result.name = name;
                        results.push((place, Part::Result(result)));
                    }
                    // Its call was trimmed from the history, or stands further back. What it says is kept.
                    None => {
                        rest.push(Part::Text(Text::plain("The result of an earlier tool call:")));
                        rest.extend(result.is_error.then(|| Part::Text(Text::plain(TOOL_FAILED))));
                        rest.append(&mut result.content);
                    }
                }
            }
            for (place, id, name) in std::mem::take(&mut waiting).into_values().flatten() {
                let result =
                    ToolResult { name, ..ToolResult::new(id, vec![Part::Text(Text::plain(NO_RESULT))]) };
                results.push((place, Part::Result(Box::new(result))));
            }
            results.sort_by_key(|(place, _)| *place);
            turn.parts = results.into_iter().map(|(_, result)| result).chain(rest).collect();
        }
    }
    seen
}
