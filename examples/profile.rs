//! Profiles a small calculator by hand, and prints the table at exit.
//!
//! ```text
//! FLAME_GRAPH=flame.svg cargo run --release --example profile
//! ```

use std::fmt::{self, Display};

use ringtrace::instrument;

enum Expr {
    Number(u64),
    Sum(Vec<Expr>),
    Product(Vec<Expr>),
}

#[instrument]
impl Expr {
    fn evaluate(&self) -> u64 {
        match self {
            Self::Number(n) => largest_prime_factor(*n),
            Self::Sum(terms) => terms.iter().map(Self::evaluate).fold(0, u64::wrapping_add),
            Self::Product(terms) => terms.iter().map(Self::evaluate).fold(1, u64::wrapping_mul),
        }
    }
}

#[instrument]
impl Display for Expr {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (terms, operator) = match self {
            Self::Number(n) => return write!(out, "{n}"),
            Self::Sum(terms) => (terms, " + "),
            Self::Product(terms) => (terms, " * "),
        };
        let terms: Vec<_> = terms.iter().map(Self::to_string).collect();
        out.write_str(&terms.join(operator))
    }
}

#[instrument]
mod parser {
    use super::Expr;

    pub fn parse(text: &str) -> Expr {
        Expr::Sum(text.split('+').map(parse_product).collect())
    }

    fn parse_product(text: &str) -> Expr {
        Expr::Product(text.split('*').map(parse_number).collect())
    }

    fn parse_number(text: &str) -> Expr {
        Expr::Number(text.trim().parse().expect("a number"))
    }
}

#[instrument]
fn largest_prime_factor(mut n: u64) -> u64 {
    let mut factor = 2;
    while factor * factor <= n {
        match n % factor {
            0 => n /= factor,
            _ => factor += 1,
        }
    }
    n
}

#[instrument]
fn generate(terms: u64) -> String {
    let term = |n| format!("{} * {}", n * 7919 % 99_991, n % 9973);
    (1..=terms).map(term).collect::<Vec<_>>().join(" + ")
}

#[instrument]
fn calculate(terms: u64) -> u64 {
    let text = generate(terms);
    let expr = parser::parse(&text);
    {
        let _span = ringtrace::span("round trip");
        assert_eq!(expr.to_string(), text);
    }
    expr.evaluate()
}

fn main() -> std::io::Result<()> {
    ringtrace::profile::start();
    ringtrace::finalize_on_signals()?;
    println!("{}", calculate(200_000));
    Ok(())
}
