# What generate.py fills in and draws from. All of it is model-written.
# Under facts, each topic maps a wording of the summary to sentences of a policy that say it.
starts: [Bram, Cael, Dorv, Elth, Fenn, Gors, Halv, Isk, Jorr, Kelv, Lorn, Mirv, Norl, Orsk, Pell, Quor, Ravn, Selk, Tavr,
  Ulm, Vesk, Wyrn, Yarl, Zeph]
middles: [a, e, i, o, u, ar, en, il, om]
ends: [dex, lith, mora, nyx, quist, rion, thal, vane, wick, zara]
kinds: [Labs, Systems, Group, Media, Health, Networks, Analytics, Partners, Software, Holdings]
cities: [Lisbon, Dublin, Toronto, Oslo, Nairobi, Melbourne, Denver, Vienna, Osaka, Helsinki, Madrid, Seattle, Prague, Lagos]
countries: [Germany, Canada, Ireland, Japan, Brazil, Sweden, Singapore, Australia, France, India, Norway, Spain, Kenya]
periods: [30 days, 45 days, 90 days, six months, 12 months, 18 months, two years, three years, five years]
products: [a fitness app, an online bookshop, a ride-sharing service, a budgeting tool, a recipe website, a language course,
  a photo storage service, a job board, a ticket marketplace, a smart thermostat]
data: [email address, phone number, postal address, date of birth, precise location, payment details, browsing history,
  contact list, device identifier, purchase history, voice recordings, profile photo]
purposes: [process payments, show you adverts, detect fraud, measure usage, send newsletters, deliver orders, verify your
    identity, answer support requests]
openings:
- '{company} runs {product} from its offices in {city}. This policy explains what we do with your data.'
- This notice applies to {product} offered by {company}, a business registered in {city}.
- Welcome to {company}. We are based in {city}, and this page says how we treat the people who use {product}.
- Your privacy matters to {company}, the {city} firm behind {product}.
facts:
- '{company} collects your {data} and {more_data}':
  - When you sign up, we collect your {data} and your {more_data}.
  - To open an account you must give us your {data}, and we also record your {more_data}.
  - The information that we gather includes your {data} as well as your {more_data}.
- ', and shares them with {partner} to {purpose}.':
  - We share this information with {partner} in order to {purpose}.
  - '{partner} receives your details from us, and uses them to {purpose}.'
  - So that we can {purpose}, your data is disclosed to {partner}.
  ', and sells them to {partner} and {buyer}.':
  - We sell your details to {partner} and to {buyer}.
  - Two firms, {partner} and {buyer}, pay us for this information.
  ', and shares them with nobody.':
  - We do not pass your data to anyone, not even to our parent company {partner}.
  - No other business receives your information.
- ' Data is kept in {country} for {period}.':
  - Your records are stored in {country} and are deleted after {period}.
  - We keep personal data for {period} on servers located in {country}.
  - After {period}, we erase your information from our data centre in {country}.
  ' Data is kept in {country} until you close your account.':
  - Your information stays on our servers in {country} for as long as you have an account.
  - We store your records in {country}, and erase them when you leave the service.
asides:
- We no longer work with {rival}, which holds none of your data.
- Our pages may link to {rival}, whose practices this policy does not cover.
- Our security is audited by {auditor}, which has no access to personal data.
- The typeface on our site is licensed from {auditor}.
- We answer every request for access within {other_period}.
- You will get {other_period} of notice before this policy changes.
- The service is not available in {other_country}.
- Letters about privacy should go to our office in {other_city}.
- We never ask for your {no_data}.
- Cookies keep you signed in, and you can clear them in your browser.
- You may correct or download your information from the settings page.
