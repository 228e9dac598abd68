//! Go templates for notifications, with Go's time methods and the common sprig functions.
//!
//! ```
//! use nth_template::{Fields, Template};
//!
//! let template = Template::parse("message", "{{ .NodeName | upper }}")?;
//! let fields = Fields { node_name: "node-a".into(), ..Fields::default() };
//! assert_eq!(template.render(&fields)?, "NODE-A");
//! # Ok::<(), nth_template::TemplateError>(())
//! ```

// gotmpl parses and does `printf`. Its executor has no methods, structs, error
// positions or limit on memory, so `execute` walks the tree instead.
mod check;
mod error;
mod execute;
mod fields;
mod functions;
mod json;
mod layout;
mod layout_parse;
mod methods;
mod sample;
#[cfg(test)]
mod tests;
mod time;
mod value;

use gotmpl::parse::{DefineNode, ListNode, Parser};

pub use error::TemplateError;
use execute::Definitions;
pub use fields::{Fields, Outcome};
pub use value::MAX_OUTPUT_BYTES;

/// The longest template, in bytes.
pub const MAX_TEMPLATE_BYTES: usize = 256 * 1024;

/// A parsed and checked template.
#[derive(Clone, Debug)]
pub struct Template {
    name: String,
    text: String,
    body: ListNode,
    definitions: Definitions,
}

impl Template {
    /// Parses `text`, without its BOM and with CRLF read as LF, and tries it on empty fields,
    /// then on filled ones.
    ///
    /// # Errors
    /// On bad syntax, an unknown function, a failure of the first trial, or an unknown field in
    /// either.
    pub fn parse(name: &str, text: &str) -> Result<Self, TemplateError> {
        let error = |line, column, message| TemplateError {
            name: name.to_owned(),
            line,
            column,
            message,
        };
        if text.len() > MAX_TEMPLATE_BYTES {
            return Err(error(
                1,
                1,
                format!("longer than {MAX_TEMPLATE_BYTES} bytes"),
            ));
        }
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        check::else_chains(&text).map_err(|fault| fault.locate(name, &text))?;
        let parsed = parse_tree(&text);
        let (body, definitions) = parsed.map_err(|cause| match cause {
            gotmpl::TemplateError::Parse {
                line, col, message, ..
            }
            | gotmpl::TemplateError::Lex {
                line, col, message, ..
            } => error(line.max(1), col.max(1), message),
            other => error(1, 1, other.to_string()),
        })?;
        let definitions = definitions
            .into_iter()
            .map(|node| (node.name.to_string(), node.body))
            .collect();
        let template = Self {
            name: name.to_owned(),
            text,
            body,
            definitions,
        };
        for list in template.definitions.values().chain([&template.body]) {
            check::list(list, false).map_err(|fault| fault.locate(name, &template.text))?;
        }
        template.render(&Fields::default())?;
        // Any other failure may be down to the sample's values, which real events do not share.
        match template.render_sample() {
            Err(error) if error.message.starts_with(execute::UNKNOWN_FIELD) => Err(error),
            _ => Ok(template),
        }
    }

    /// Fills the template in. Output, memory and work are bounded.
    ///
    /// # Errors
    /// If a function fails on these fields, or a limit is passed.
    pub fn render(&self, fields: &Fields) -> Result<String, TemplateError> {
        self.render_with(fields, &Outcome::default())
    }

    /// As [`Template::render`], with `.Problem` and `.Report` set.
    ///
    /// # Errors
    /// The same.
    pub fn render_with(&self, fields: &Fields, outcome: &Outcome) -> Result<String, TemplateError> {
        execute::run(&self.body, &self.definitions, &fields.to_value(outcome))
            .map_err(|fault| fault.locate(&self.name, &self.text))
    }

    /// Fills the template in for a made-up spot interruption.
    ///
    /// # Errors
    /// As [`Template::render`].
    pub fn render_sample(&self) -> Result<String, TemplateError> {
        self.render(&sample::fields())
    }
}

/// Parses on a thread of its own, as the deepest templates need more than a default stack.
fn parse_tree(text: &str) -> gotmpl::Result<(ListNode, Vec<DefineNode>)> {
    const STACK_BYTES: usize = 16 * 1024 * 1024;
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || Parser::new(text, "{{", "}}")?.parse())?
            .join()
            .unwrap_or_else(|_| Err(gotmpl::TemplateError::Exec("the parser failed".to_owned())))
    })
}
