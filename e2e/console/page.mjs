// What a person does on the console's page.

/** Takes a function, since the page is opened only once the tests begin. */
export function actions(current) {
  const button = (name) => current().getByRole("button", { name, exact: true });
  const card = () => current().locator(".request:visible");
  return {
    button,
    card,
    armed: (name) => button(name).and(current().locator('[aria-disabled="false"]')),
    argument: (name) => card().locator("figure", { has: current().getByText(name, { exact: true }) }).locator("pre"),
    see: (text, within = current().locator("section:visible")) => within.getByText(text).filter({ visible: true }).first().waitFor(),
    open: (text) => current().locator(".entry:not(.over)", { hasText: text }).click(),
    async go(name, title = name) {
      await current().getByRole("link", { name }).click();
      await current().getByRole("heading", { name: title, level: 1 }).waitFor();
    },
  };
}
