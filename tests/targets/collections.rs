// Leaks through the standard library's collections, and frees the rest.
use std::collections::BTreeMap;

#[inline(never)]
fn leak_words(count: usize) -> usize {
    let words: Vec<String> = (0..count).map(|i| i.to_string().repeat(20)).collect();
    words.leak().len()
}

#[inline(never)]
fn build_index(count: usize) -> usize {
    let mut index = BTreeMap::new();
    for i in 0..count {
        index.insert(i, vec![i; 40]);
    }
    index.len()
}

fn main() {
    let worker = std::thread::spawn(|| build_index(2000) + 1);
    println!("{} {}", leak_words(3000), worker.join().unwrap());
}
