use super::*;

const FULL: &str = r#"
retention = "7 days"

[locations.lake]
url = "s3://lake/raw/"
queue = "https://sqs.us-east-1.amazonaws.com/123456789012/lake-events"

[locations.adls]
url = "abfss://landing@acct.dfs.core.windows.net/in/"
settle = "never"

[volumes]
"main.sales.landing" = "s3://lake/raw/sales/"

[jobs.load]
command = ["python", "load.py"]

[triggers.sales]
path = "/Volumes/main/sales/landing/"
job = "load"
min_time_between_triggers_seconds = 900

[tokens.etl]
secret_env = "ETL_TOKEN"
role = "consume"
paths = ["s3://lake/raw/sales/"]
"#;

fn parse(text: &str) -> Result<Config> {
    Config::parse(
        text,
        &Surroundings { folder: Path::new("/etc"), variable: &|name| (name == "ETL_TOKEN").then(|| "secret\n".into()) },
    )
}

#[test]
fn a_file_as_people_save_it_means_the_same_as_a_clean_one() {
    let clean = parse(FULL).unwrap();
    assert_eq!(clean.folder("/Volumes/main/sales/landing/2027").unwrap().to_string(), "s3://lake/raw/sales/2027/");
    let variants = [
        format!("\u{feff}{FULL}"),
        FULL.replace('\n', "\r\n"),
        FULL.replace("7 days", " 1 Week"),
        FULL.replace("\"s3://lake/raw/\"", "' S3A://lake/raw '"),
        FULL.replace("\"main.sales.landing\"", "main.sales.landing"),
        FULL.replace("https://sqs.us-east-1.amazonaws.com/123456789012/", "arn:aws:sqs:us-east-1:123456789012:"),
    ];
    variants.iter().for_each(|variant| assert_eq!(parse(variant).unwrap(), clean, "{variant}"));
}

#[test]
fn each_mistake_is_named() {
    let mistakes = [
        ("retention", "retension", "line 2: unknown key `retension`; the nearest known key is `retention`"),
        ("\"7 days\"", "7", "no unit"),
        ("\"7 days\"", "“7 days”", "curly quotes"),
        ("abfss://landing@acct.dfs.core.windows.net/in/", "s3://lake/raw/sub", "overlap"),
        ("settle = \"never\"", "region = \"x\"", "`region` does not apply"),
        ("job = \"load\"", "job = \"lod\"", "no job named"),
        ("landing/\"", "landing/*.csv\"", "glob"),
        ("ETL_TOKEN", "UNSET", "UNSET is not set"),
        ("[\"python\", \"load.py\"]", "\"python load.py\"", "line 16"),
    ];
    for (right, wrong, cause) in mistakes {
        let error = parse(&FULL.replace(right, wrong)).unwrap_err().advice();
        assert!(error.contains(cause), "{error}");
    }
}
