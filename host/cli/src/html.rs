//! What the status page and the simulator's report share. Neither runs a script or loads anything.

pub const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

/// `head` and `body` are HTML.
pub fn page(title: &str, head: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">{head}<title>{title}</title>\
         <style>{}</style></head>\n<body><h1>{title}</h1>\n{body}</body></html>\n",
        include_str!("../templates/page.css"),
        title = escape(title),
    )
}

/// Every cell is text.
pub fn table<const N: usize>(heading: &str, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    const MAX_ROWS: usize = 500;
    let mut rows = rows.into_iter();
    let cells =
        |row: [String; N]| format!("<tr>{}</tr>\n", row.map(|cell| format!("<td>{}</td>", escape(&cell))).concat());
    let body: String = rows.by_ref().take(MAX_ROWS).map(cells).collect();
    let heading = format!("<h2>{}</h2>", escape(heading));
    if body.is_empty() {
        return format!("{heading}<p class=\"quiet\">None.</p>\n");
    }
    let more = match rows.count() {
        0 => String::new(),
        count => format!("<p class=\"quiet\">And {count} more.</p>"),
    };
    let header = header.map(|name| format!("<th scope=\"col\">{}</th>", escape(name))).concat();
    format!(
        "{heading}<div class=\"scroll\"><table><thead><tr>{header}</tr></thead><tbody>\n{body}</tbody></table></div>{more}\n"
    )
}
