//! Reads a Gemini request into the neutral form. Any key may be in camel case or in snake case.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};

use super::schema::json_schema;
use crate::json::is_same_name;
use crate::json::node::{Document, Node};
use crate::json::text::Text;
use crate::translate::omissions::{Omissions, Refusal};
use crate::translate::request::{
    Arguments, Call, Choice, Effort, Format, Level, Media, MediaSource, Name, PDF, Part, Request, Role, Tool,
    ToolResult, setting,
};

pub(super) fn field<'a>(object: Node<'a>, name: &'static str) -> Node<'a> {
    object.find(name, |key| is_same_name(key, name))
}

pub(super) fn camel(name: &str) -> Cow<'_, str> {
    let Some((first, rest)) = name.split_once('_') else { return name.into() };
    let capitalized = rest.split('_').flat_map(|word| {
        word.chars().enumerate().map(|(place, c)| if place == 0 { c.to_ascii_uppercase() } else { c })
    });
    first.chars().chain(capitalized).collect()
}

/// Wherever a list is due, this API also takes a single value.
pub(super) fn one_or_more(value: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    value.items().chain(value.given().filter(|value| !value.is_list()))
}

impl crate::api::ReadRequest for super::Gemini {
    fn read_request<'a>(
        &self,
        body: Node<'a>,
        omissions: &mut Omissions<'_>,
    ) -> Result<Request<'a>, Refusal> {
        let mut request = Request::default();
        let mut calling = None;
        for (name, value) in omissions.fields(body)? {
            match &*camel(name) {
                "model" => {}
                "systemInstruction" => {
                    for part in one_or_more(value.object()?.at("parts")) {
                        omissions.others(part, &["text"])?;
                        request.system.push(part.at("text").text()?);
                    }
                }
                "contents" => read_contents(value, &mut request, omissions)?,
                "tools" => {
                    one_or_more(value).try_for_each(|tool| read_tool(tool, &mut request, omissions))?
                }
                "toolConfig" => {
                    omissions.others(value, &["functionCallingConfig"])?;
                    calling = field(value, "functionCallingConfig").given();
                }
                "safetySettings" if one_or_more(value).all(blocks_nothing) => omissions.drop(name),
                "generationConfig" => read_config(value, &mut request, omissions)?,
                "cachedContent" => omissions.block(name)?,
                _ => omissions.unread(name, value)?,
            }
        }
        if let Some(calling) = calling {
            omissions.others(calling, &["mode", "allowedFunctionNames"])?;
            request.choice = setting("toolConfig", read_choice(calling, &mut request)?);
        }
        Ok(request)
    }
}

/// A setting that turns a filter off can go. One that asks for a filter cannot.
fn blocks_nothing(setting: Node<'_>) -> bool {
    matches!(setting.at("threshold").word(), "OFF" | "BLOCK_NONE" | "HARM_BLOCK_THRESHOLD_UNSPECIFIED")
}

fn read_config<'a>(
    config: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let format = |schema| Format::Schema { schema, is_strict: true, description: Text::default() };
    for (name, value) in omissions.fields(config)? {
        match &*camel(name) {
            "maxOutputTokens" => request.cap = Some(value.count()?),
            "stopSequences" => {
                request.stop =
                    setting("stopSequences", one_or_more(value).map(Node::text).collect::<Result<_, _>>()?);
            }
            "temperature" => request.temperature = setting("temperature", value.number()?),
            "topP" => request.top_p = setting("topP", value.number()?),
            "topK" => request.top_k = setting("topK", value.count()?),
            "seed" => request.seed = setting("seed", value.number().map(|_| value.raw())?),
            "thinkingConfig" => read_thinking(value, request, omissions)?,
            "responseJsonSchema" => {
                request.format = setting("responseJsonSchema", format(value.object()?.raw().into()))
            }
            "responseSchema" => {
                request.format =
                    setting("responseSchema", format(json_schema(value.object()?).finish().into()));
            }
            "responseMimeType" if value.string()? == "text/plain" => {}
            "responseMimeType" if value.string()? == "application/json" => {
                request.format = request.format.take().or(setting("responseMimeType", Format::AnyJson));
            }
            "candidateCount" if value.count()? <= 1 => {}
            "responseLogprobs" | "logprobs" if matches!(value.raw(), "false" | "0") => {}
            "responseModalities"
                if one_or_more(value).all(|kind| kind.word().eq_ignore_ascii_case("text")) => {}
            "responseMimeType" | "candidateCount" | "responseLogprobs" | "logprobs"
            | "responseModalities" | "responseFormat" | "speechConfig" | "imageConfig"
            | "translationConfig" => omissions.block(name)?,
            _ => omissions.unread(name, value)?,
        }
    }
    Ok(())
}

fn read_thinking(
    config: Node<'_>,
    request: &mut Request<'_>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    request.options.shows_reasoning = field(config, "includeThoughts").is_true();
    if let Some(level) = field(config, "thinkingLevel").given() {
        request.effort = Effort::read("thinkingConfig", level, omissions)?;
    } else if let Some(budget) = field(config, "thinkingBudget").given() {
        // A budget of -1 leaves it to the model.
        let effort = if budget.number()? < 0.0 {
            Effort::of_level(Level::Medium)
        } else {
            Effort::of_budget(budget.count()?)
        };
        request.effort = setting("thinkingConfig", effort);
    }
    Ok(())
}

/// Calls need no ids in this API. Then a response answers the first unanswered call of its name.
#[derive(Default)]
struct Unanswered<'a> {
    calls: usize,
    by_name: HashMap<Cow<'a, str>, VecDeque<Cow<'a, str>>>,
    with_id: HashSet<Cow<'a, str>>,
}

fn read_contents<'a>(
    contents: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    let mut unanswered = Unanswered::default();
    request.turns.reserve(contents.items().count());
    for content in one_or_more(contents) {
        let role = match content.object()?.at("role").word() {
            "model" | "assistant" => Role::Assistant,
            "" | "user" | "function" | "tool" => Role::User,
            _ => return Err(content.at("role").wrong("user or model")),
        };
        omissions.others(content, &["role", "parts"])?;
        // An SDK keeps each chunk of a stream as a content of its own.
        let mut parts = match request.turns.pop_if(|last| last.role == role) {
            Some(last) => last.parts,
            None if role == Role::Assistant => {
                unanswered = Unanswered { calls: unanswered.calls, ..Unanswered::default() };
                Vec::new()
            }
            None => Vec::new(),
        };
        parts.reserve(content.at("parts").items().count());
        for part in one_or_more(content.at("parts")) {
            parts.extend(
                Part::sealed(field(part.object()?, "thoughtSignature")).filter(|_| role == Role::Assistant),
            );
            match (read_part(part, role, &mut unanswered, omissions)?, parts.last_mut()) {
                (Some(Part::Text(more)), Some(Part::Text(text))) if role == Role::Assistant => {
                    text.push(&more)
                }
                (part, _) => parts.extend(part),
            }
        }
        request.say(role, parts);
    }
    Ok(())
}

fn read_part<'a>(
    part: Node<'a>,
    role: Role,
    unanswered: &mut Unanswered<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<Option<Part<'a>>, Refusal> {
    let mut found = None;
    for (name, value) in omissions.fields(part)? {
        match (&*camel(name), role) {
            ("thought" | "thoughtSignature", _) => {}
            ("text", Role::Assistant) if part.at("thought").is_true() => {
                found = Some(Part::Reasoning(value.text()?))
            }
            ("text", _) => found = Some(Part::Text(value.text()?)),
            ("inlineData" | "fileData", Role::User) => found = read_media(part, omissions)?,
            ("functionCall", Role::Assistant) => {
                let (tool, given) = (Name::read(value.at("name"))?, value.at("id").text_or_empty());
                unanswered.calls += 1;
                let id = if given.is_empty() {
                    format!("call_{}", unanswered.calls).into()
                } else {
                    value.at("id").string()?
                };
                unanswered.with_id.insert(id.clone());
                unanswered.by_name.entry(tool.name.clone()).or_default().push_back(id.clone());
                found = Some(Part::Call(Box::new(Call {
                    id,
                    tool,
                    arguments: Arguments::read_object(value.at("args"))?,
                })));
            }
            ("functionResponse", Role::User) => {
                found = Some(Part::Result(Box::new(read_result(value, unanswered, omissions)?)))
            }
            ("mediaResolution" | "partMetadata", _) => omissions.drop(name),
            _ => omissions.block(name)?,
        }
    }
    Ok(found)
}

fn read_result<'a>(
    result: Node<'a>,
    unanswered: &mut Unanswered<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<ToolResult<'a>, Refusal> {
    omissions.others(result, &["id", "name", "response", "parts"])?;
    let id = match unanswered.with_id.take(&*result.at("id").string_or_empty()) {
        Some(id) => id,
        None => {
            let calls = unanswered.by_name.entry(result.at("name").string()?).or_default();
            std::iter::from_fn(|| calls.pop_front())
                .find(|id| unanswered.with_id.remove(id))
                .unwrap_or_default()
        }
    };
    let response = result.at("response");
    let only = response.members().next().filter(|_| response.members().nth(1).is_none());
    let text = match only {
        Some(("output" | "result" | "error", text)) if text.is_string() => text.text()?,
        _ => response.json_text(),
    };
    let mut content = vec![Part::Text(text)];
    for part in result.at("parts").list()? {
        content.extend(read_media(part, omissions)?);
    }
    Ok(ToolResult { is_error: matches!(only, Some(("error", _))), ..ToolResult::new(id, content) })
}

fn read_media<'a>(part: Node<'a>, omissions: &mut Omissions<'_>) -> Result<Option<Part<'a>>, Refusal> {
    if let Some(file) = field(part, "fileData").given() {
        let (uri, mime) = (field(file, "fileUri"), field(file, "mimeType").string_or_empty());
        let address = uri.string()?;
        let is_public =
            address.starts_with("http") && !address.contains("//generativelanguage.googleapis.com/");
        if !is_public || !(mime == PDF || mime.starts_with("image/")) {
            return omissions.block("fileData").map(|()| None);
        }
        return Ok(Some(
            Media { is_pdf: mime == PDF, source: MediaSource::Url(uri.text()?), filename: None }.into_part(),
        ));
    }
    let inline = field(part, "inlineData");
    let data = standard_base64(inline.at("data").string()?);
    Ok(Media::inline(&field(inline, "mimeType").string()?, data, omissions)?.map(Media::into_part))
}

/// Google takes base64 in either alphabet, padded or not. The others take only the standard form.
fn standard_base64(data: Cow<'_, str>) -> Text<'_> {
    let is_url_safe = memchr::memchr2(b'-', b'_', data.as_bytes()).is_some();
    match data {
        // Borrowed text had no escapes.
        Cow::Borrowed(data) if !is_url_safe && data.len().is_multiple_of(4) => Text::escaped(data),
        data => {
            let mut standard = String::with_capacity(data.len() + 3);
            standard.extend(data.chars().filter(|c| !c.is_ascii_whitespace()).map(|c| match c {
                '-' => '+',
                '_' => '/',
                '+' | '/' | '=' | 'A'..='Z' | 'a'..='z' | '0'..='9' => c,
                _ => '?',
            }));
            standard.push_str(&"==="[..standard.len().next_multiple_of(4) - standard.len()]);
            Text::escaped(standard)
        }
    }
}

fn read_tool<'a>(
    tool: Node<'a>,
    request: &mut Request<'a>,
    omissions: &mut Omissions<'_>,
) -> Result<(), Refusal> {
    for (kind, functions) in omissions.fields(tool)? {
        if camel(kind) != "functionDeclarations" {
            omissions.block(kind)?;
            continue;
        }
        for spec in one_or_more(functions) {
            omissions
                .others(spec, &["name", "description", "parameters", "parametersJsonSchema", "response"])?;
            request.offer(match spec.object()?.at("parameters").given() {
                Some(schema) => {
                    let schema = json_schema(schema.object()?).finish();
                    Tool::function(spec, Document::parse(schema.as_bytes())?.root())?
                }
                None => Tool::function(spec, field(spec, "parametersJsonSchema"))?,
            })?;
        }
    }
    Ok(())
}

fn read_choice<'a>(calling: Node<'a>, request: &mut Request<'a>) -> Result<Choice<'a>, Refusal> {
    let allowed = one_or_more(field(calling, "allowedFunctionNames")).map(Name::read);
    let allowed: HashSet<_> = allowed.collect::<Result<_, _>>()?;
    let choice = match (&*calling.at("mode").word().to_ascii_uppercase(), allowed.iter().next()) {
        ("ANY", Some(only)) if allowed.len() == 1 => return Ok(Choice::Tool(only.clone())),
        ("ANY", _) => Choice::Required,
        ("NONE", _) => Choice::None,
        ("" | "AUTO" | "VALIDATED" | "MODE_UNSPECIFIED", _) => Choice::Auto,
        _ => return Err(calling.at("mode").wrong("AUTO, ANY, NONE or VALIDATED")),
    };
    request.tools.retain(|tool| allowed.is_empty() || allowed.contains(&tool.name));
    Ok(choice)
}
