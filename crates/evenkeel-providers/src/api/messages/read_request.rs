//! Reads a Messages request into the neutral form.

use crate::json::node::Node;
use crate::json::text::Text;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{
    Arguments, Call, Choice, Effort, Format, Level, Media, MediaSource, Name, Part, Request, Role, Tool,
    ToolResult, setting,
};

/// Opens Claude Code's first system block. The block changes with each request, so it would spoil any other cache.
const BILLING_HEADER: &str = "x-anthropic-billing-header";

impl crate::api::ReadRequest for super::Messages {
    fn read_request<'a>(
        &self,
        body: Node<'a>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Request<'a>, Refusal> {
        let mut request = Request::default();
        let (mut messages, mut thinking) = (None, None);
        for (name, value) in omissions.fields(body)? {
            match name {
                "model" => {}
                "system" => {
                    let mut parts = read_content(value, None, omissions)?;
                    if let Some(Part::Text(text)) = parts.first_mut()
                        && text.as_escaped().starts_with(BILLING_HEADER)
                    {
                        omissions.drop(BILLING_HEADER);
                        let rest =
                            text.decode().split_once('\n').map(|(_, rest)| Text::plain(rest).into_owned());
                        *text = rest.unwrap_or_default();
                    }
                    request.instruct(parts);
                }
                "messages" => messages = Some(value),
                "stream" => request.stream = value.flag()?,
                "tools" => value.list()?.try_for_each(|tool| read_tool(tool, &mut request, omissions))?,
                "tool_choice" => read_choice(value, &mut request, omissions)?,
                "max_tokens" => request.cap = Some(value.count()?),
                "stop_sequences" => {
                    request.stop =
                        setting("stop_sequences", value.list()?.map(Node::text).collect::<Result<_, _>>()?);
                }
                "temperature" => request.temperature = setting("temperature", value.number()?),
                "top_p" => request.top_p = setting("top_p", value.number()?),
                "top_k" => request.top_k = setting("top_k", value.count()?),
                "thinking" => thinking = Some(value),
                "output_format" => request.format = setting("output_format", read_format(value)?),
                "output_config" => {
                    for (name, value) in omissions.fields(value)? {
                        match name {
                            "format" => request.format = setting("format", read_format(value)?),
                            "effort" => request.effort = Effort::read("effort", value, omissions)?,
                            _ => omissions.unread(name, value)?,
                        }
                    }
                }
                "inference_geo" if value.word() == "global" => {}
                "mcp_servers" if value.list()?.next().is_none() => {}
                "container" | "mcp_servers" | "thread" | "resumption" | "compaction" => {
                    omissions.block(name)?
                }
                _ => omissions.unread(name, value)?,
            }
        }
        if let Some(thinking) = thinking {
            read_thinking(thinking, &mut request, omissions)?;
        }
        request.turns.reserve(messages.map_or(0, |messages| messages.items().count()));
        for message in messages.map(Node::list).transpose()?.into_iter().flatten() {
            let (role, content) = (message.object()?.at("role"), message.at("content"));
            if role.word() == "assistant" {
                omissions.drop_notes(message, &["role", "content"]);
            } else {
                omissions.others(message, &["role", "content"])?;
            }
            match role.keyword()? {
                "system" => request.instruct(read_content(content, None, omissions)?),
                "user" => request.say(Role::User, read_content(content, Some(Role::User), omissions)?),
                "assistant" => {
                    request.say(Role::Assistant, read_content(content, Some(Role::Assistant), omissions)?)
                }
                _ => return Err(role.wrong("user, assistant or system")),
            }
        }
        request.is_prefilled = request.turns.last().is_some_and(|turn| turn.role == Role::Assistant);
        Ok(request)
    }
}

fn read_thinking(
    thinking: Node<'_>,
    request: &mut Request<'_>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    request.options.shows_reasoning = thinking.at("display").word() != "omitted";
    let effort = match thinking.at("type").keyword()? {
        "disabled" => Effort::of_level(Level::None),
        "adaptive" => Effort::of_level(request.level().unwrap_or(Level::High)),
        "enabled" => {
            request.options.reasons_before_calls = true;
            let budget = Effort::of_budget(thinking.at("budget_tokens").count()?);
            Effort { level: request.level().unwrap_or(budget.level), ..budget }
        }
        _ => {
            omissions.drop("thinking");
            return Ok(());
        }
    };
    request.effort = setting("thinking", effort);
    Ok(())
}

fn read_format(format: Node<'_>) -> Result<Format<'_>, Refusal> {
    let schema = format.at("schema").object()?.raw().into();
    Ok(Format::Schema { schema, is_strict: true, description: Text::default() })
}

/// `role` is `None` in system text and inside another block, where there are only text and media.
fn read_content<'a>(
    content: Node<'a>,
    role: Option<Role>,
    omissions: &mut Omissions<'_>,
) -> Result<Vec<Part<'a>>, Refusal> {
    if content.is_string() {
        return Ok(vec![Part::Text(content.text()?)]);
    }
    let mut parts = Vec::with_capacity(content.items().count());
    let is_assistant = role == Some(Role::Assistant);
    for block in content.list().map_err(|_| content.wrong("a string or a list"))? {
        let kind = block.object()?.at("type").keyword()?;
        if omissions.leaves_out(kind) {
            continue;
        }
        match kind {
            "text" => parts.push(Part::Text(block.at("text").text()?)),
            "image" | "document" if !is_assistant => {
                read_media(block, kind == "document", &mut parts, omissions)?
            }
            "thinking" | "redacted_thinking" if is_assistant => {
                parts.push(Part::Reasoning(block.at("thinking").text_or_empty()));
                parts.extend(Part::sealed(block.at("signature")));
            }
            "tool_use" if is_assistant => parts.push(Part::Call(Box::new(Call {
                id: block.at("id").string()?,
                tool: Name::read(block.at("name"))?,
                arguments: Arguments::read_object(block.at("input"))?,
            }))),
            "tool_result" if role == Some(Role::User) => {
                let content = read_content(block.at("content"), None, omissions)?;
                let result = ToolResult::new(block.at("tool_use_id").string()?, content);
                parts.push(Part::Result(Box::new(ToolResult {
                    is_error: block.at("is_error").is_true(),
                    ..result
                })));
            }
            // Deferred tools are all offered from the start, so the name is enough.
            "tool_reference" => parts.push(Part::Text(block.at("tool_name").text()?)),
            _ => omissions.block(kind)?,
        }
        check_others(block, kind, is_assistant, omissions)?;
    }
    Ok(parts)
}

fn check_others(
    block: Node<'_>,
    kind: &str,
    is_assistant: bool,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    if is_assistant {
        omissions.drop_notes(
            block,
            &["type", "text", "thinking", "signature", "data", "id", "name", "input", "caller"],
        );
        return Ok(());
    }
    // The caller expects an answer that cites this document, and no other API gives one.
    let citations = block.at("citations");
    if citations.at("enabled").is_true() {
        omissions.block("citations")?;
    } else if citations.is_set() {
        omissions.drop("citations");
    }
    let read: &[&str] = match kind {
        "tool_result" => &["type", "tool_use_id", "content", "is_error", "toolset_name"],
        "tool_reference" => &["type", "tool_name"],
        _ => &["type", "text", "source", "title", "context", "citations"],
    };
    omissions.others(block, read)
}

fn read_media<'a>(
    block: Node<'a>,
    is_pdf: bool,
    parts: &mut Vec<Part<'a>>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let source = block.at("source");
    let about = [block.at("title"), block.at("context")].into_iter().filter(|about| about.is_string());
    parts.extend(about.map(|about| Part::Text(about.text_or_empty())));
    match source.at("type").keyword()? {
        "base64" => {
            let media =
                Media::inline(&source.at("media_type").string()?, source.at("data").text()?, omissions)?;
            parts.extend(media.map(Media::into_part));
        }
        "url" => parts.push(
            Media { is_pdf, source: MediaSource::Url(source.at("url").text()?), filename: None }.into_part(),
        ),
        "text" => parts.push(Part::Text(source.at("data").text()?)),
        "content" => parts.extend(read_content(source.at("content"), None, omissions)?),
        "file" => omissions.block("file_id")?,
        kind => omissions.block(kind)?,
    }
    Ok(())
}

fn read_tool<'a>(
    tool: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    match tool.object()?.at("type").given().map_or(Ok("custom"), Node::keyword)? {
        kind if omissions.leaves_out(kind) => {}
        "custom" => {
            omissions.others(tool, &["type", "name", "description", "input_schema", "strict"])?;
            request.offer(Tool::function(tool, tool.at("input_schema"))?)?;
        }
        kind if kind.starts_with("tool_search_tool") => omissions.drop(kind),
        // A hosted tool's type ends in a date, which the `drop` list may leave off.
        kind if kind.rsplit_once("_20").is_some_and(|(undated, _)| omissions.leaves_out(undated)) => {}
        kind => omissions.block(kind)?,
    }
    Ok(())
}

fn read_choice<'a>(
    choice: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    omissions.others(choice, &["type", "name", "disable_parallel_tool_use"])?;
    let value = match choice.at("type").keyword()? {
        "auto" => Choice::Auto,
        "none" => Choice::None,
        "any" => Choice::Required,
        "tool" => Choice::Tool(Name::read(choice.at("name"))?),
        _ => return Err(choice.at("type").wrong("auto, none, any or tool")),
    };
    request.choice = setting("tool_choice", value);
    let field = "disable_parallel_tool_use";
    request.one_call = setting(field, ()).filter(|_| choice.at(field).is_true());
    Ok(())
}
