//! Reads a Responses request into the neutral form.

use std::collections::HashSet;

use crate::api::openai::{read_file, read_format, read_mode};
use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{
    Arguments, Call, Choice, Effort, Media, Name, Part, Request, Role, Tool, ToolResult, setting,
};

impl crate::api::ReadRequest for super::Responses {
    fn read_request<'a>(
        &self,
        body: Node<'a>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Request<'a>, Refusal> {
        let mut request = Request { echo: super::echo::settings(body), ..Request::default() };
        let (mut input, mut choice) = (None, None);
        for (name, value) in omissions.fields(body)? {
            match name {
                "model" => {}
                "instructions" => request.system.push(value.text()?),
                "input" => input = Some(value),
                "stream" => request.stream = value.flag()?,
                "tools" => read_tools(value, None, &mut request, omissions)?,
                "tool_choice" => choice = Some(value),
                "parallel_tool_calls" => {
                    request.one_call = setting("parallel_tool_calls", ()).filter(|_| !value.is_true())
                }
                "text" => read_text_options(value, &mut request, omissions)?,
                "reasoning" => read_reasoning(value, &mut request, omissions)?,
                "max_output_tokens" => request.cap = Some(value.count()?),
                "temperature" => request.temperature = setting("temperature", value.number()?),
                "top_p" => request.top_p = setting("top_p", value.number()?),
                "prompt_cache_key" => request.cache_key = setting("prompt_cache_key", value.text()?),
                "include" => {
                    for wanted in value.list()? {
                        match wanted.keyword()? {
                            "reasoning.encrypted_content" => {}
                            "message.output_text.logprobs" => omissions.block("logprobs")?,
                            _ => omissions.drop(name),
                        }
                    }
                }
                "store" | "background" | "top_logprobs" if matches!(value.raw(), "false" | "0") => {}
                "previous_response_id"
                | "conversation"
                | "prompt"
                | "background"
                | "top_logprobs"
                | "moderation" => {
                    omissions.block(name)?;
                }
                _ => omissions.unread(name, value)?,
            }
        }
        match input {
            Some(text) if text.is_string() => request.say(Role::User, vec![Part::Text(text.text()?)]),
            Some(items) => {
                request.turns.reserve(items.items().count());
                items.list()?.try_for_each(|item| read_item(item, &mut request, omissions))?;
            }
            None => {}
        }
        if let Some(choice) = choice {
            request.choice = read_choice(choice, &mut request, omissions)?
                .and_then(|choice| setting("tool_choice", choice));
        }
        Ok(request)
    }
}

fn read_text_options<'a>(
    options: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    for (name, value) in omissions.fields(options)? {
        match name {
            "format" => {
                request.format =
                    read_format(value.at("type"), value, omissions)?.and_then(|form| setting("format", form));
            }
            _ => omissions.unread(name, value)?,
        }
    }
    Ok(())
}

fn read_reasoning(
    options: Node<'_>,
    request: &mut Request<'_>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    for (name, value) in omissions.fields(options)? {
        match name {
            "effort" => request.effort = Effort::read("reasoning", value, omissions)?,
            "summary" | "generate_summary" => request.options.shows_reasoning = value.word() != "none",
            _ => omissions.drop(name),
        }
    }
    Ok(())
}

fn read_item<'a>(
    item: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let kind = match item.object()?.at("type").given() {
        Some(kind) => kind.keyword()?,
        None if item.at("id").is_set() && !item.at("role").is_set() => "item_reference",
        None => "message",
    };
    match kind {
        "message" => {
            let mut content = read_content(item.at("content"), omissions)?;
            let read = ["type", "id", "status", "role", "content", "phase"];
            if item.at("role").word() == "assistant" {
                omissions.drop_notes(item, &read);
            } else {
                omissions.others(item, &read)?;
            }
            match item.at("role").keyword()? {
                "system" | "developer" => request.instruct(content),
                "user" => request.say(Role::User, content),
                "assistant" => {
                    if content.iter().any(|part| part.media().is_some()) {
                        omissions.block("assistant_media")?;
                        content.retain(|part| part.media().is_none());
                    }
                    request.say(Role::Assistant, content);
                }
                _ => return Err(item.at("role").wrong("system, developer, user or assistant")),
            }
        }
        "reasoning" => {
            let texts = item.at("summary").items().chain(item.at("content").items());
            let texts = texts.map(|part| Part::Reasoning(part.at("text").text_or_empty()));
            request.say(Role::Assistant, texts.chain(Part::sealed(item.at("encrypted_content"))).collect());
        }
        "function_call" | "custom_tool_call" => {
            let arguments = match kind {
                "function_call" => Arguments::Text(item.at("arguments").json_text()),
                _ => Arguments::FreeForm(item.at("input").text()?),
            };
            let call = Call { id: item.at("call_id").string()?, tool: read_name(item)?, arguments };
            request.say(Role::Assistant, vec![Part::Call(Box::new(call))]);
        }
        "function_call_output" | "custom_tool_call_output" => {
            omissions.others(
                item,
                &["type", "id", "status", "call_id", "output", "name", "namespace", "caller"],
            )?;
            let result =
                ToolResult::new(item.at("call_id").string()?, read_content(item.at("output"), omissions)?);
            request.say(Role::User, vec![Part::Result(Box::new(result))]);
        }
        // The search is left out, but the tools that it found are offered.
        "tool_search_call" => omissions.drop("tool_search"),
        "tool_search_output" | "additional_tools" => read_tools(item.at("tools"), None, request, omissions)?,
        _ => omissions.block(kind)?,
    }
    Ok(())
}

fn read_name(holder: Node<'_>) -> Result<Name<'_>, Refusal> {
    let namespace = holder.at("namespace").given().map(Node::string).transpose()?;
    Ok(Name { namespace: namespace.filter(|name| !name.is_empty()), name: holder.at("name").string()? })
}

fn read_content<'a>(content: Node<'a>, omissions: &mut Omissions<'_>) -> Result<Vec<Part<'a>>, Refusal> {
    if content.is_string() {
        return Ok(vec![Part::Text(content.text()?)]);
    }
    let mut parts = Vec::with_capacity(content.items().count());
    for part in content.list().map_err(|_| content.wrong("a string or a list"))? {
        match part.object()?.at("type").keyword()? {
            kind if omissions.leaves_out(kind) => {}
            "input_text" | "text" => {
                omissions.others(part, &["type", "text"])?;
                parts.push(Part::Text(part.at("text").text()?));
            }
            "output_text" => {
                omissions.drop_notes(part, &["type", "text"]);
                parts.push(Part::Text(part.at("text").text()?));
            }
            "refusal" => parts.push(Part::Text(part.at("refusal").text()?)),
            "input_image" if part.at("file_id").is_set() => omissions.block("file_id")?,
            "input_image" => {
                omissions.others(part, &["type", "image_url"])?;
                parts.extend(Media::from_url(part.at("image_url"), false, omissions)?.map(Media::into_part));
            }
            "input_file" => parts.extend(read_file(part, omissions)?),
            kind => omissions.block(kind)?,
        }
    }
    Ok(parts)
}

fn read_tools<'a>(
    tools: Node<'a>,
    namespace: Option<Node<'a>>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let mut preface = namespace.map(|namespace| namespace.at("description").text_or_empty());
    let prefix = namespace.map(|namespace| namespace.at("name").string()).transpose()?;
    // Each tool repeats its namespace's name, so a long one could multiply the request.
    if let Some(namespace) = namespace.filter(|namespace| namespace.at("name").word().len() > 256) {
        return Err(namespace.at("name").wrong("at most 256 bytes long"));
    }
    for spec in tools.list()? {
        let mut tool = match spec.object()?.at("type").keyword()? {
            kind if omissions.leaves_out(kind) => continue,
            "function" => Tool::function(spec, spec.at("parameters"))?,
            "custom" => Tool::free_form(spec, spec.at("format").at("definition"), omissions)?,
            "namespace" if namespace.is_none() => {
                omissions.others(spec, &["type", "name", "description", "tools"])?;
                read_tools(spec.at("tools"), Some(spec), request, omissions)?;
                continue;
            }
            "tool_search" => {
                omissions.drop("tool_search");
                continue;
            }
            kind => {
                omissions.block(kind)?;
                continue;
            }
        };
        omissions.others(spec, &["type", "name", "description", "parameters", "strict", "format"])?;
        tool.name.namespace.clone_from(&prefix);
        // What a namespace says of itself is told once, with its first tool.
        if let Some(mut description) = preface.take().filter(|preface| !preface.is_empty()) {
            description.push(&Text::plain("\n\n"));
            description.push(&tool.description);
            tool.description = description;
        }
        request.offer(tool)?;
    }
    Ok(())
}

fn read_choice<'a>(
    choice: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<Option<Choice<'a>>, Refusal> {
    if choice.is_string() {
        return read_mode(choice).map(Some);
    }
    match choice.at("type").keyword()? {
        "function" | "custom" => Ok(Some(Choice::Tool(read_name(choice)?))),
        "allowed_tools" => {
            let names: HashSet<_> =
                choice.at("tools").list()?.map(|tool| tool.at("name").string_or_empty()).collect();
            request.tools.retain(|tool| names.contains(&*tool.name.name));
            read_mode(choice.at("mode")).map(Some)
        }
        kind => omissions.block(kind).map(|()| None),
    }
}
