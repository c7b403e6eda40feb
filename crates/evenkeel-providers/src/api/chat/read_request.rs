//! Reads a Chat Completions request into the neutral form.

use crate::api::openai::{read_file, read_format, read_mode};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{
    Arguments, Call, Choice, Effort, Media, Name, Part, Request, Role, Tool, ToolResult, setting,
};

impl crate::api::ReadRequest for super::Chat {
    fn read_request<'a>(
        &self,
        body: Node<'a>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Request<'a>, Refusal> {
        let mut request = Request::default();
        request.options.shows_reasoning = true;
        let mut choice = None;
        for (name, value) in omissions.fields(body)? {
            match name {
                "model" => {}
                "messages" => {
                    request.turns.reserve(value.items().count());
                    value.list()?.try_for_each(|message| read_message(message, &mut request, omissions))?
                }
                "stream" => request.stream = value.flag()?,
                "stream_options" => request.options.streams_usage = value.at("include_usage").is_true(),
                "tools" => value.list()?.try_for_each(|tool| read_tool(tool, &mut request, omissions))?,
                "tool_choice" => choice = Some(value),
                "parallel_tool_calls" => {
                    request.one_call = setting("parallel_tool_calls", ()).filter(|_| !value.is_true())
                }
                "response_format" => {
                    omissions.others(value, &["type", "json_schema"])?;
                    let format = read_format(value.at("type"), value.at("json_schema"), omissions)?;
                    request.format = format.and_then(|format| setting("response_format", format));
                }
                "max_completion_tokens" => request.cap = Some(value.count()?),
                // Some servers take -1 for no cap.
                "max_tokens" if value.number()? < 0.0 => {}
                "max_tokens" => request.cap = request.cap.or(Some(value.count()?)),
                "stop" if value.is_string() => request.stop = setting("stop", vec![value.text()?]),
                "stop" => {
                    request.stop = setting("stop", value.list()?.map(Node::text).collect::<Result<_, _>>()?)
                }
                "temperature" => request.temperature = setting("temperature", value.number()?),
                "top_p" => request.top_p = setting("top_p", value.number()?),
                "top_k" if value.number()? > 0.0 => request.top_k = setting("top_k", value.count()?),
                "seed" => request.seed = setting("seed", value.number().map(|_| value.raw())?),
                "prompt_cache_key" => request.cache_key = setting("prompt_cache_key", value.text()?),
                "reasoning_effort" => request.effort = Effort::read("reasoning_effort", value, omissions)?,
                "logit_bias" if value.members().next().is_none() => {}
                "n" if value.count()? <= 1 => {}
                "logprobs" | "top_logprobs" if matches!(value.raw(), "false" | "0") => {}
                "modalities" if value.list()?.all(|modality| modality.word() == "text") => {}
                "n" | "logprobs" | "top_logprobs" | "modalities" | "audio" | "web_search_options"
                | "functions" | "function_call" | "moderation" => omissions.block(name)?,
                _ => omissions.unread(name, value)?,
            }
        }
        if let Some(choice) = choice {
            request.choice = read_choice(choice, &mut request, omissions)?
                .and_then(|choice| setting("tool_choice", choice));
        }
        Ok(request)
    }
}

fn read_message<'a>(
    message: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let role = message.object()?.at("role");
    let mut content = read_content(message.at("content"), omissions)?;
    if role.word() != "assistant" {
        omissions.others(message, &["role", "content", "name", "tool_call_id"])?;
    }
    match role.keyword()? {
        "system" | "developer" | "user" => {
            name_speaker(message.at("name"), &mut content, omissions);
            if role.word() == "user" { request.say(Role::User, content) } else { request.instruct(content) }
        }
        "assistant" => {
            request.is_prefilled = message.at("prefix").or(message.at("partial")).is_true();
            request.say(Role::Assistant, read_assistant(message, content, omissions)?);
        }
        "tool" => {
            let result = ToolResult::new(message.at("tool_call_id").string()?, content);
            request.say(Role::User, vec![Part::Result(Box::new(result))]);
        }
        "function" => omissions.block("function_call")?,
        _ => return Err(role.wrong("system, developer, user, assistant or tool")),
    }
    Ok(())
}

/// No other API has a field for who is speaking.
fn name_speaker<'a>(name: Node<'a>, content: &mut Vec<Part<'a>>, omissions: &mut Omissions<'_>) {
    if name.word().is_empty() || omissions.leaves_out("name") {
        return;
    }
    let mut label = Text::escaped(format!("{}: ", name.word()));
    match content.first_mut() {
        Some(Part::Text(text)) => {
            label.push(text);
            *text = label;
        }
        _ => content.insert(0, Part::Text(label)),
    }
}

fn read_assistant<'a>(
    message: Node<'a>,
    mut content: Vec<Part<'a>>,
    omissions: &mut Omissions<'_>,
) -> Result<Vec<Part<'a>>, Refusal> {
    for name in ["audio", "function_call", "images"] {
        omissions.unread(name, message.at(name))?;
    }
    let read = [
        "role",
        "content",
        "refusal",
        "tool_calls",
        "reasoning",
        "reasoning_content",
        "reasoning_details",
        "prefix",
        "partial",
    ];
    omissions.drop_notes(message, &read);
    if content.iter().any(|part| part.media().is_some()) {
        omissions.block("assistant_media")?;
        content.retain(|part| part.media().is_none());
    }
    let mut parts =
        vec![Part::Reasoning(message.at("reasoning_content").or(message.at("reasoning")).text_or_empty())];
    content.push(Part::Text(message.at("refusal").text_or_empty()));
    for call in message.at("tool_calls").list()? {
        let (spec, arguments) = match call.object()?.at("custom").given() {
            Some(custom) => (custom, Arguments::FreeForm(custom.at("input").text()?)),
            None => (call.at("function"), Arguments::Text(call.at("function").at("arguments").json_text())),
        };
        let (id, tool) = (call.at("id").string()?, Name::read(spec.at("name"))?);
        content.push(Part::Call(Box::new(Call { id, tool, arguments })));
    }
    // Each signature goes back to where it stood, as `reply::detail` noted.
    let mut content =
        content.into_iter().filter(|part| !part.text().is_some_and(|text| text.is_empty())).peekable();
    let mut calls = 0;
    for detail in message.at("reasoning_details").items() {
        let after_calls = detail.at("after_calls");
        let is_due = |part: &Part<'_>, calls: u64| match part {
            Part::Call(_) => calls < after_calls.tokens(),
            _ => after_calls.is_set(),
        };
        while let Some(part) = content.next_if(|part| is_due(part, calls)) {
            calls += u64::from(matches!(part, Part::Call(_)));
            parts.push(part);
        }
        parts.extend(Part::sealed(detail.at("data")));
    }
    parts.extend(content);
    Ok(parts)
}

fn read_content<'a>(content: Node<'a>, omissions: &mut Omissions<'_>) -> Result<Vec<Part<'a>>, Refusal> {
    if content.is_string() {
        return Ok(vec![Part::Text(content.text()?)]);
    }
    let mut parts = Vec::with_capacity(content.items().count());
    for part in content.list().map_err(|_| content.wrong("a string or a list"))? {
        let kind = part.object()?.at("type").keyword()?;
        if omissions.leaves_out(kind) {
            continue;
        }
        match kind {
            "text" => parts.push(Part::Text(part.at("text").text()?)),
            "refusal" => parts.push(Part::Text(part.at("refusal").text()?)),
            "image_url" => {
                let image = part.at("image_url");
                omissions.others(image, &["url", "format"])?;
                let url = if image.is_string() { image } else { image.at("url") };
                parts.extend(Media::from_url(url, false, omissions)?.map(Media::into_part));
            }
            "file" => parts.extend(read_file(part.at("file"), omissions)?),
            _ => omissions.block(kind)?,
        }
        omissions.others(part, &["type", kind])?;
    }
    Ok(parts)
}

fn read_tool<'a>(
    tool: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    match tool.object()?.at("type").keyword()? {
        kind if omissions.leaves_out(kind) => {}
        "function" => {
            let spec = tool.at("function");
            omissions.others(tool, &["type", "function"])?;
            omissions.others(spec, &["name", "description", "parameters", "strict"])?;
            request.offer(Tool::function(spec, spec.at("parameters"))?)?;
        }
        "custom" => {
            let spec = tool.at("custom");
            omissions.others(tool, &["type", "custom"])?;
            omissions.others(spec, &["name", "description", "format"])?;
            request.offer(Tool::free_form(
                spec,
                spec.at("format").at("grammar").at("definition"),
                omissions,
            )?)?;
        }
        kind => omissions.block(kind)?,
    }
    Ok(())
}

fn read_choice<'a>(
    choice: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<Option<Choice<'a>>, Refusal> {
    let name = |tool: Node<'a>| Name::read(tool.at("function").or(tool.at("custom")).at("name"));
    if choice.is_string() {
        return read_mode(choice).map(Some);
    }
    match choice.at("type").keyword()? {
        "function" | "custom" => Ok(Some(Choice::Tool(name(choice)?))),
        "allowed_tools" => {
            let allowed = choice.at("allowed_tools");
            let names: std::collections::HashSet<_> =
                allowed.at("tools").list()?.map(name).collect::<Result<_, _>>()?;
            request.tools.retain(|tool| names.contains(&tool.name));
            read_mode(allowed.at("mode")).map(Some)
        }
        kind => omissions.block(kind).map(|()| None),
    }
}
