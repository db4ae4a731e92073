use super::App;
pub struct Sessions;
impl Sessions {
    pub fn new(_secure: bool, _port: u16) -> Sessions {
        Sessions
    }
    pub fn invite(&self, _token: &crate::config::Secret) -> String {
        String::new()
    }
}
pub(super) fn router() -> axum::Router<App> {
    axum::Router::new()
}
