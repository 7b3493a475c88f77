fn main() -> std::process::ExitCode {
    wirecost::main(&wirecost_transports::backends())
}
